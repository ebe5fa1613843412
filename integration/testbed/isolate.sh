#!/bin/bash
# isolate.sh COMMAND...
# Runs COMMAND in new network, mount and process namespaces. When it ends the kernel takes its
# processes, mounts and interfaces with it, which leaves only a mount point and cgroups to remove.
set -eu

if [ $$ != 1 ]; then
	work=$(mktemp -d /tmp/dg.XXXXXX)
	cleanup() {
		trap '' INT TERM
		set +e
		kill -KILL $! 2>/dev/null
		wait 2>/dev/null
		for _ in $(seq 50); do
			find /sys/fs/cgroup/{,*/}"${work##*/}" -depth -type d -delete 2>&1 | grep -q busy || break
			sleep 0.1
		done
		rmdir "$work"
	}
	trap cleanup EXIT
	env --default-signal DOCKGATE_TEST_WORK="$work" setpriv --pdeathsig KILL \
		unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@" &
	wait $!
	exit
fi

work=$DOCKGATE_TEST_WORK
mount -t tmpfs -o mode=0755,size=75% testbed "$work"
mount -t tmpfs -o mode=0755 testbed /run # hides the socket of any daemon on this machine
mkdir "$work"/{etc,etc.work,home}
mkdir -m 1777 "$work/tmp"
mount -t overlay -o "lowerdir=/etc,upperdir=$work/etc,workdir=$work/etc.work" testbed /etc
rm -rf /etc/docker /etc/resolv.conf /etc/hosts /etc/nsswitch.conf
# The static C library in the tests' dockgate crashes if it loads a module, such as systemd's.
printf 'passwd: files\ngroup: files\nhosts: files dns\n' >/etc/nsswitch.conf
echo "nameserver 127.0.0.1" >/etc/resolv.conf
printf '127.0.0.1 localhost loopback.test %s\n198.18.0.1 registry.test gateway.test\n' "$(uname -n)" >/etc/hosts
# The account whose user IDs a remapping engine gives to its containers.
echo dockgate-remap:x:64999:64999::/:/bin/false >>/etc/passwd
echo dockgate-remap:x:64999: >>/etc/group
echo dockgate-remap:500000:65536 | tee -a /etc/subuid >>/etc/subgid
# The account that runs a rootless engine.
echo dockgate-rootless:x:64998:64998::/:/bin/false >>/etc/passwd
echo dockgate-rootless:x:64998: >>/etc/group
echo dockgate-rootless:600000:65536 | tee -a /etc/subuid >>/etc/subgid

# Private engines join this bridge. With forwarding already on, dockerd leaves the FORWARD policy open for it.
ip link set lo up
ip link add lan address 02:00:00:00:00:01 type bridge # or it would change as engines join, behind their ARP caches
ip address add 198.18.0.1/24 dev lan
ip link set lan up
echo 1 >/proc/sys/net/ipv4/ip_forward

# No exec: as process 1, this shell collects the orphans.
TMPDIR=$work/tmp "$@" || exit
