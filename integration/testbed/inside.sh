#!/bin/sh
# inside.sh ROOTFS COMMAND...
# Runs COMMAND with the programs of a cached Debian suite, and this machine's other files.
# shellcheck disable=SC2016 # the inner shell expands these
exec unshare --mount --propagation slave sh -euc '
	mount -t tmpfs none /opt # containerd writes here
	mount --bind "$0/etc/alternatives" /etc/alternatives
	mount --bind "$0/usr" /usr
	exec "$@"' "$@"
