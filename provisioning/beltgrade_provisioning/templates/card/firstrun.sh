#!/bin/sh
# The first boot: moves the keys off the boot partition, which any computer can read, and queues
# the installer. The kernel command line runs this and reboots; cloud-init runs it with --now.
set -eu
root=${BELTGRADE_ROOT:-}
boot=$root/boot/firmware
setup=$root/var/lib/beltgrade-setup

# The address file is deleted first, so what a power cut leaves behind is never copied again.
if [ -f "$boot/beltgrade/address" ]; then
    install -d -m 700 "$setup"
    cp -R "$boot/beltgrade/." "$setup"
    install -D -m 644 "$setup/system/beltgrade-setup.service" \
        "$root/etc/systemd/system/beltgrade-setup.service"
    systemctl enable beltgrade-setup.service
    sync
    rm "$boot/beltgrade/address"
fi
for secret in etc/board.key system/beltgrade.nmconnection; do
    [ ! -f "$boot/beltgrade/$secret" ] || shred --iterations=1 --remove "$boot/beltgrade/$secret"
done
rm -rf "$boot/beltgrade"
if grep -q firstrun.sh "$boot/cmdline.txt"; then
    sed -i -E 's/ systemd\.(run|run_success_action|unit)=[^ ]*//g' "$boot/cmdline.txt"
fi
sync
[ "${1:-}" != --now ] || systemctl start --no-block beltgrade-setup.service
