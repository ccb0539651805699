#!/bin/sh
# Installs the files beside this script on a board, and the software in ./bundle if it is there.
# Run it as root, as often as you like: it restarts the sorting only if something has changed,
# and puts the old software and config back if the board was healthy and no longer is.
# It stops at files that were edited on the board, unless it is given --overwrite.
set -eu
umask 022
src=$(cd "$(dirname "$0")" && pwd)
root=${BELTGRADE_ROOT:-} # for tests: a folder that stands for /
boot=$root/boot/firmware
etc=$root/etc/beltgrade
opt=$root/opt/beltgrade
state=$root/var/lib/beltgrade
unit=$root/etc/systemd/system/beltgrade.service
network=$root/etc/NetworkManager/system-connections/beltgrade.nmconnection
installed=$etc/.installed # the checksums of the files as this script left them
fallback=$opt/fallback # exists only while a change is on trial
bundle=$src/bundle
healthy_s=30 # twice the watchdog's time

fail() {
    echo "beltgrade: $*" >&2
    exit 1
}

# place MODE TARGET: writes standard input there, and succeeds only if that changed the file.
place() {
    mkdir -p "$(dirname "$2")"
    (umask 077 && cat >"$2.new") || fail "cannot write $2"
    if cmp -s "$2.new" "$2"; then
        rm "$2.new"
        return 1
    fi
    chmod "$1" "$2.new" && sync "$2.new" && mv "$2.new" "$2" && return
    fail "cannot write $2"
}

link() {
    ln -sfn "$1" "$2.new"
    mv -T "$2.new" "$2"
}

as_service() {
    (cd "$state" && runuser -u beltgrade -- env NUMBA_CACHE_DIR="$release/kernels" "$@")
}

set_up_network() {
    if echo "$name" | place 644 "$root/etc/hostname"; then hostname "$name"; fi
    {
        sed '/^127\.0\.1\.1\s/d; /# beltgrade$/d' "$root/etc/hosts"
        echo "127.0.1.1 $name"
        [ -z "$server_line" ] || echo "$server_line # beltgrade"
    } | place 644 "$root/etc/hosts" || true
    # cloud-init would write /etc/hosts afresh at every boot.
    [ ! -d "$root/etc/cloud" ] || touch "$root/etc/cloud/cloud-init.disabled"
    [ -z "$wifi_country" ] || raspi-config nonint do_wifi_country "$wifi_country"
    if place 600 "$network" <"$src/system/beltgrade.nmconnection"; then
        nmcli connection reload || true
        # Over SSH, a new address now would cut this installation short.
        [ -L "$opt/current" ] || nmcli --wait 0 connection up beltgrade || true
    fi
    camera_link=beltgrade-camera.nmconnection # empty unless a camera has a port to itself
    if [ ! -s "$src/system/$camera_link" ]; then
        rm -f "${network%/*}/$camera_link"
    elif place 600 "${network%/*}/$camera_link" <"$src/system/$camera_link"; then
        nmcli connection reload || true
        nmcli --wait 0 connection up beltgrade-camera || true
    fi
    if place 644 "$root/etc/systemd/timesyncd.conf.d/beltgrade.conf" \
        <"$src/system/timesyncd.conf"; then
        systemctl try-restart systemd-timesyncd.service
    fi
}

set_up_users() {
    for group in gpio video; do groupadd --force --system "$group"; done
    id beltgrade >/dev/null 2>&1 || useradd --system --user-group --groups gpio,video \
        --home-dir /var/lib/beltgrade --shell /usr/sbin/nologin beltgrade
    id "$login" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "$login"
    echo "$login ALL=(ALL) NOPASSWD:ALL" | place 440 "$root/etc/sudoers.d/beltgrade" || true
    keys=$root/home/$login/.ssh/authorized_keys
    mkdir -p "$(dirname "$keys")"
    grep -qsF "$ssh_key" "$keys" || echo "$ssh_key" >>"$keys"
    chown -R "$login": "$(dirname "$keys")"
    # The image would wait at the console for someone to type a user's name.
    systemctl disable --now userconfig.service 2>/dev/null || true
    rm -f "$root/etc/ssh/sshd_config.d/rename_user.conf" # a banner that says no user is set up
    systemctl enable --now ssh.service
}

set_up_boot() {
    if place 644 "$boot/beltgrade-pins.txt" <"$src/system/beltgrade-pins.txt"; then
        echo "Reboot this board to apply its new pin settings."
    fi
    if ! grep -q '^include beltgrade-pins.txt' "$boot/config.txt"; then
        printf '\n[all]\ninclude beltgrade-pins.txt\n' >>"$boot/config.txt"
    fi
    if place 644 "$root/etc/systemd/system.conf.d/beltgrade.conf" <"$src/system/watchdog.conf"; then
        systemctl daemon-reexec
    fi
    place 755 "$root/usr/local/bin/beltgrade" <"$src/system/beltgrade.sh" || true
    install -d -m 755 "$opt/releases"
    install -d -m 700 "$state"
    # What a spare takes over must never replace what it has since measured itself.
    for file in "$src"/state/*; do
        [ ! -f "$file" ] || [ -e "$state/${file##*/}" ] || [ -L "$opt/current" ] || cp "$file" "$state"
    done
    chown -R beltgrade: "$state"
}

check_bundle() {
    (cd "$bundle" && sha256sum --check --quiet SHA256SUMS) ||
        fail "the bundle is damaged; copy it again"
    # shellcheck source=/dev/null
    . "$bundle/bundle.env"
    [ "${format:?}" -le 1 ] || fail "the bundle is newer than this installer; provision again"
    [ "$(dpkg --print-architecture)" = arm64 ] || fail "flash the 64-bit Raspberry Pi OS"
    grep -qx "VERSION_CODENAME=${suite:?}" "$root/etc/os-release" ||
        fail "the bundle is for $suite, and this system is not; make another with --os"
}

bundle_apt() {
    apt-get -o Dir::Etc::sourcelist="$apt/bundle.list" -o Dir::Etc::sourceparts="$apt/sources" \
        -o Dir::Etc::preferences="$apt/preferences" -o Dir::State::lists="$apt/lists" \
        -o APT::Sandbox::User=root -o DPkg::Lock::Timeout=300 -qq "$@"
}

# It may remove the image's libcamera and the tools built on that, but nothing else.
apt_install() {
    set -- install --no-install-recommends --no-upgrade --allow-downgrades "$@"
    plan=$(bundle_apt --simulate "$@") ||
        fail "the bundle's packages do not fit this image; make a new bundle, and flash a new image"
    lost=$(echo "$plan" | sed -En '/^Remv (libcamera|libpisp|(lib)?rpicam-app)/d; s/^Remv (\S+).*/\1/p')
    [ -z "$lost" ] ||
        fail "the bundle would remove $(echo "$lost" | paste -sd ' '); flash a current Lite image"
    bundle_apt "$@"
}

# apt sees the bundle as its only archive, and leaves alone what is installed, numpy above all.
install_packages() {
    apt=$(mktemp -d)
    mkdir -p "$apt/lists/partial" "$apt/sources"
    ln -s "$bundle/debs" "$apt/debs"
    echo "deb [trusted=yes] file:$apt/debs ./" >"$apt/bundle.list"
    # Each libcamera needs its own libcamera-ipa, and a system has only one. So where picamera2 is
    # lacking, the bundle's libcamera takes the place of the image's, be that older or newer.
    printf '%s\n' 'Package: libcamera* libpisp* *rpicam-app*' 'Pin: origin ""' 'Pin-Priority: 1001' \
        >"$apt/preferences"
    export DEBIAN_FRONTEND=noninteractive
    bundle_apt update
    dpkg --configure --pending || apt_install --fix-broken # after a power cut
    # shellcheck disable=SC2086
    apt_install ${packages:?}
    rm -rf "$apt"
}

# A release is named after its bundle, and is built beside the one that is running.
build_release() {
    release=$opt/releases/$(sha256sum <"$bundle/SHA256SUMS" | cut -c 1-12)
    [ ! -f "$release/complete" ] || return 0
    check_bundle
    install_packages
    rm -rf "$release"
    python3 -m venv --system-site-packages "$release"
    nice "$release/bin/python" -m pip install --quiet --no-index --no-deps --ignore-installed \
        "$bundle"/wheels/*.whl
    install -d "$release/kernels"
    chown beltgrade: "$release/kernels"
    echo "Compiling the kernels, which takes some minutes."
    as_service nice "$release/bin/python" -m beltgrade_provisioning.kernels ||
        fail "the new software does not load, so it was not started"
    sync
    touch "$release/complete"
}

# A renewed certificate is no reason to stop sorting: the board reads it at its next connection.
needs_restart() {
    [ "$(readlink "$opt/current")" != "$release" ] ||
        ! cmp -s "$src/system/beltgrade.service" "$unit" ||
        ! diff -rq -x board.crt -x board.state -x .installed "$src/etc" "$etc" >/dev/null 2>&1
}

place_config() {
    install -d -m 750 "$etc"
    for file in "$src"/etc/*; do place 640 "$etc/${file##*/}" <"$file" || true; done
    for file in "$etc"/*; do [ -L "$file" ] || [ -e "$src/etc/${file##*/}" ] || rm "$file"; done
    [ -L "$etc/board.state" ] || ln -s ../../var/lib/beltgrade "$etc/board.state"
    for file in "$etc"/* "$network" "$boot/beltgrade-pins.txt" "$unit"; do
        [ -L "$file" ] || sha256sum "$file"
    done | place 640 "$installed" || true
    chown -R root:beltgrade "$etc"
}

# Lists the files that someone has changed or added here, and that this installation would replace.
edited_files() {
    for file in "$etc"/* "$network" "$boot/beltgrade-pins.txt" "$unit"; do
        if [ -L "$file" ] || [ ! -f "$file" ]; then continue; fi
        for folder in etc system; do
            if cmp -s "$file" "$src/$folder/${file##*/}"; then continue 2; fi
        done
        if [ -f "$installed" ]; then
            grep -qxF "$(sha256sum "$file")" "$installed" || echo "$file"
        elif [ "$file" = "$etc/board.toml" ]; then
            echo "$file" # release 0.2.0 kept no checksums, so any difference may be an edit
        fi
    done
}

refuse_edits() {
    edited=$(edited_files)
    [ -n "$edited" ] || return 0
    echo "These files may have been edited on the board:"
    echo "$edited"
    diff -u "$etc/board.toml" "$src/etc/board.toml" || true
    fail "nothing was changed; make the same edits in the site, or push with --overwrite"
}

connected() {
    [ ! -s "$state/link/problem.txt" ]
}

# The unit is active only once frames flow, and its watchdog ends it if they stop.
healthy() {
    systemctl is-active --quiet beltgrade.service &&
        as_service "$release/bin/beltgrade" control "$etc/board.toml" status >/dev/null &&
        { ! $was_connected || connected; }
}

stays_healthy() {
    systemctl start beltgrade.service || return 1
    started=$(systemctl show --property=InvocationID beltgrade.service)
    sleep "$healthy_s"
    [ "$(systemctl show --property=InvocationID beltgrade.service)" = "$started" ] && healthy
}

keep_fallback() {
    rm -rf "$fallback.new"
    mkdir "$fallback.new"
    cp -a "$etc" "$fallback.new/etc"
    cp -a "$unit" "$opt/current" "$fallback.new"
    sync
    mv -T "$fallback.new" "$fallback"
}

drop_fallback() {
    rm -rf "$fallback.old"
    [ ! -d "$fallback" ] || mv -T "$fallback" "$fallback.old"
    rm -rf "$fallback.old"
}

go_back() {
    systemctl stop beltgrade.service
    cp -a "$fallback/etc/." "$etc"
    cp -a "$fallback/beltgrade.service" "$unit"
    link "$(readlink "$fallback/current")" "$opt/current"
    sync
    drop_fallback
    systemctl daemon-reload
    systemctl start --no-block beltgrade.service
}

drop_older_releases() {
    for old in "$opt"/releases/*; do
        [ "$old" = "$release" ] || [ "$old" = "$before" ] || rm -rf "$old"
    done
}

switch_over() {
    before=$(readlink "$opt/current" || true)
    was_connected=false
    if systemctl is-active --quiet beltgrade.service; then
        if connected; then was_connected=true; fi
        keep_fallback
    fi
    # Stopped first, so that the stop hook shuts the valves of the old config.
    [ ! -f "$unit" ] || systemctl stop beltgrade.service
    place 644 "$unit" <"$src/system/beltgrade.service" || true
    place_config
    link "$release" "$opt/current"
    sync
    systemctl daemon-reload
    systemctl enable beltgrade.service
    if stays_healthy; then
        drop_fallback
        [ "$release" = "$before" ] || drop_older_releases
        echo "$name is running release ${release##*/}."
        return
    fi
    journalctl --unit=beltgrade.service --lines=12 --no-pager --output=cat || true
    [ ! -d "$fallback" ] ||
        fail "$name failed its health check, and goes back to its old software and config"
    echo "$name is installed but not sorting yet; the lines above say what it lacks."
}

[ "$(id -u)" -eq 0 ] || fail "run this with sudo"
name='' login='' ssh_key='' server_line='' wifi_country=''
# shellcheck source=/dev/null
. "$src/board.env"
# A wrong address, or a mixed-up card, must not give one belt's identity to another.
if [ -f "$etc/board.toml" ] && ! grep -qx "board = \"$name\"" "$etc/board.toml"; then
    fail "these files are for $name, and this is another board; flash its card to rename it"
fi
mkdir -p "$opt"
exec 9>"$opt/lock"
flock --nonblock 9 || fail "another installation is under way"
if [ -d "$fallback" ]; then
    echo "The last change was cut short before its health check ended, so it is undone first."
    go_back
    systemctl start beltgrade.service || true
fi
[ "${1:-}" = --overwrite ] || refuse_edits
trap '[ ! -d "$fallback" ] || go_back' EXIT
trap 'exit 1' HUP INT PIPE TERM

# The login and the network come first, so that a board can be reached even if the rest fails.
set_up_users
set_up_network
set_up_boot
if [ -d "$bundle" ]; then
    build_release
else
    release=$(readlink "$opt/current") || fail "there is no software yet; give a bundle"
fi
if needs_restart; then
    switch_over
else
    place_config
    echo "$name is up to date."
fi
