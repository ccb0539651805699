#!/bin/sh
# `beltgrade` on a board: runs as the service does, so that the service can read what it writes.
set -eu
[ "$(id -u)" -eq 0 ] || exec sudo "$0" "$@"
cd /var/lib/beltgrade
# Not runuser, whose PAM session would put the limits back.
exec prlimit --rtprio=50 --memlock=unlimited \
    setpriv --reuid=beltgrade --regid=beltgrade --init-groups env HOME=/var/lib/beltgrade \
    NUMBA_CACHE_DIR=/opt/beltgrade/current/kernels OPENBLAS_NUM_THREADS=1 \
    /opt/beltgrade/current/bin/beltgrade "$@"
