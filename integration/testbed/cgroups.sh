#!/bin/bash
# cgroups.sh PATH COMMAND...
# Runs COMMAND with the cgroup PATH as the root of /sys/fs/cgroup. A namespace's cgroup has the same
# path on every daemon, and test engines share a machine. Only for use in a mount namespace of its own.
set -eu
path=$1 root=/sys/fs/cgroup
shift

if [ -e $root/cgroup.controllers ]; then
	# Version 2: a cgroup namespace. A cgroup passes controllers on only while it has no processes.
	if [ "$path" != / ]; then
		mkdir -p "$root$path"
		for parent in "$root" "$root${path%/*}"; do
			sed 's/[^ ]*/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
		done
		echo $$ >"$root$path/cgroup.procs"
		exec unshare --cgroup "$0" / "$@"
	fi
	umount $root
	mount -t cgroup2 cgroup2 $root
	mkdir -p $root/daemon
	echo $$ >$root/daemon/cgroup.procs
	exec "$@"
fi

# Version 1: a bind of each hierarchy. The runtime reads the table of mounts, so the old ones must go.
new=$(mktemp -d)
mount -t tmpfs -o mode=0755 cgroups "$new"
for hierarchy in "$root"/*; do
	if [ -L "$hierarchy" ]; then
		cp -P "$hierarchy" "$new"
		continue
	fi
	mkdir -p "$hierarchy$path" "$new/${hierarchy##*/}"
	if [ -e "$hierarchy/cpuset.cpus" ]; then # a new one has none
		for file in {"${path%/*}","$path"}/cpuset.{cpus,mems}; do
			cat "$hierarchy/${file##*/}" >"$hierarchy$file"
		done
	fi
	mount --bind "$hierarchy$path" "$new/${hierarchy##*/}"
done
umount --recursive $root
mount --move "$new" $root
exec "$@"
