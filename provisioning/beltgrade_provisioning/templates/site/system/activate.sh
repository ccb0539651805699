#!/bin/sh
# Run as root: starts this site's broker, trainer and time server, now and at every boot.
set -eu
root=${BELTGRADE_ROOT:-}
site={{ folder | shell }}
user={{ user | shell }}
python={{ python | shell }}

fail() {
    echo "beltgrade: $*" >&2
    exit 1
}

[ "$(id -u)" -eq 0 ] || fail "run this with sudo"
if [ ! -x "$root/usr/sbin/mosquitto" ] || [ ! -d "$root/etc/chrony/conf.d" ]; then
    fail "first run: apt install mosquitto chrony"
fi
id "$user" >/dev/null 2>&1 || useradd --system --shell /usr/sbin/nologin "$user"
chown -R "$user": "$site"
runuser -u "$user" -- "$python" -m beltgrade provision site "$site" >/dev/null ||
    fail "the user $user must be able to read $site and run $python; move them out of /root"

install -m 644 "$site"/system/beltgrade-* "$root/etc/systemd/system/"
install -m 644 "$site/system/chrony.conf" "$root/etc/chrony/conf.d/beltgrade.conf"
units="beltgrade-broker.service beltgrade-trainer.service beltgrade-expiry.timer beltgrade-restart.path"
systemctl daemon-reload
for unit in chrony.service $units; do
    systemctl enable "$unit"
    systemctl restart "$unit"
done
echo "The dashboard is at https://{{ site.host }}:{{ site.web_port }}. For the first sign-in link, run:"
echo "  sudo -u '$user' '$python' -m beltgrade users add NAME --role admin --data '$site/trainer'"
