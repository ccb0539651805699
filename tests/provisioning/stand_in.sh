#!/bin/sh
# Stands in for every command that would change a real system, under each one's name.
set -eu
root=${BELTGRADE_ROOT:?}
me=${0##*/}
echo "$me $*" >>"$root/calls"
current=$root/opt/beltgrade/current

# A wheel's text says how its release behaves.
release_is() { grep -qs "$1" "$2/wheels"; }

case "$me $*" in
"id -u") echo 0 ;;
"id "*) grep -q "^useradd .* $1\$" "$root/calls" ;;
"dpkg --print-architecture") echo arm64 ;;
"runuser "*) shift 3 && exec "$@" ;;
"sudo "*) exec "$@" ;;
"systemd-run "*) shift 4 && exec "$@" ;;
"ssh "*)
    for command; do :; done
    [ ! -e "$root/unplugged" ] || { echo "ssh: No route to host" >&2 && exit 255; }
    exec sh -c "$command"
    ;;
"python3 -m venv "*)
    mkdir -p "$4/bin"
    ln -s "$0" "$4/bin/python"
    ln -s "$0" "$4/bin/beltgrade"
    ;;
"python -m pip install "*)
    for wheel; do :; done
    cp "$wheel" "${0%/bin/python}/wheels"
    ;;
"python -m beltgrade_provisioning.kernels") ! release_is unloadable "${0%/bin/python}" ;;
"systemctl start "*beltgrade.service)
    if release_is crashes "$current" || grep -q impossible "$root/etc/beltgrade/board.toml"; then
        exit 1
    fi
    mkdir -p "$root/var/lib/beltgrade/link"
    if release_is offline "$current"; then echo "no broker"; fi >"$root/var/lib/beltgrade/link/problem.txt"
    touch "$root/active"
    ;;
"systemctl stop beltgrade.service") rm -f "$root/active" ;;
"systemctl is-active "*) [ -e "$root/active" ] ;;
"systemctl show "*) if release_is restarts "$current"; then echo "InvocationID=$$"; fi ;;
"sleep "*) if release_is power-cut "$current"; then kill -KILL "$PPID"; fi ;;
esac
