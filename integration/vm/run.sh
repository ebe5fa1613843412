#!/bin/bash
# run.sh DOCKGATE
# Runs guest.sh in a virtual machine with cgroup v2 and systemd, as users' hosts have. DOCKGATE is a
# static binary for amd64. The machine has no network, and its disk is a throwaway copy.
set -euo pipefail
here=${0%/*}
vm=${DOCKGATE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dockgate-test}/vm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/files"
cp "$1" "$work/files/dockgate"
cp "$here/guest.sh" "$here"/../testbed/{busybox,cgroups}.sh "$here"/../../configs/dockgate.{service,socket} "$work/files"
mkfs.ext4 -q -d "$work/files" "$work/disk" 512M >/dev/null

# The guest writes its results to the second serial port. With one CPU, busy namespaces must share it.
# On a busy machine, emulation is too slow for systemd's own time limits.
options=(root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.mount-extra=/dev/vdb:/test:ext4:ro systemd.unit=multi-user.target
	systemd.default_device_timeout_sec=infinity systemd.default_timeout_start_sec=infinity
	systemd.run=/test/guest.sh systemd.run_success_action=reboot systemd.run_failure_action=poweroff systemd.wants=kernel-command-line.service)
timeout --foreground 45m qemu-system-x86_64 -accel tcg -smp 1 -m 2G -nic none -display none -monitor none -snapshot \
	-serial "file:$work/console" -serial stdio -kernel "$vm/vmlinuz" -initrd "$vm/initrd.img" -append "${options[*]}" \
	-drive "file=$vm/disk,format=raw,if=virtio" -drive "file=$work/disk,format=raw,if=virtio" </dev/null | tee "$work/results"
grep -q '^PASS' "$work/results" || { tail -n 30 "$work/console" && exit 1; }
