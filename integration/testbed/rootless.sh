#!/bin/sh
# rootless.sh ROOTFS DIR FLAG...
# dockerd.sh for a daemon that runs as the account dockgate-rootless, under the machine's rootlesskit.
# shellcheck disable=SC2016 # the inner shells expand these
set -eu
rootfs=$1 dir=$2
shift 2
mkdir -p "$dir/usr" "$dir/alternatives"
chown dockgate-rootless: "$dir"
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start # for this network namespace
inside='
	rm -rf /run/docker /run/containerd /run/xtables.lock /etc/alternatives
	ln -s "$HOME/alternatives" /etc/alternatives
	mount --bind "$HOME/usr" /usr
	echo 1 >/proc/sys/net/ipv4/ip_forward
	exec dockerd --config-file "$HOME/daemon.json" --pidfile "$HOME/pid" --data-root "$HOME/data" --exec-root "$HOME/run" \
		--group root --shutdown-timeout 1 "$@"'
# The account may reach neither the cache nor the machine's tun device, so it gets its own way to each.
exec unshare --mount --propagation slave sh -euc '
	mount --bind "$0/usr" "$1/usr"
	mount --bind "$0/etc/alternatives" "$1/alternatives"
	mount -t tmpfs none /opt
	mount -t tmpfs none /dev/net
	mknod -m 666 /dev/net/tun c 10 200
	export HOME="$1" XDG_RUNTIME_DIR="$1"
	shift
	exec setpriv --reuid dockgate-rootless --regid dockgate-rootless --clear-groups \
		rootlesskit --state-dir "$HOME/kit" --net slirp4netns --mtu 65520 --disable-host-loopback --port-driver builtin \
		--copy-up /etc --copy-up /run --propagation rslave "$@"' "$rootfs" "$dir" sh -euc "$inside" sh "$@"
