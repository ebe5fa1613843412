#!/bin/bash
# Runs inside the virtual machine of run.sh, at each of its two boots.
set -u
exec >/dev/ttyS1 2>&1 </dev/null
export PATH=/test:/usr/sbin:/usr/bin HOME=/root DOCKGATE_DIR=/var/lib/dockgate DOCKGATE_LISTEN=127.0.0.1:2376 DOCKER_HOST=unix:///run/docker.sock
failures=/root/failures

# check WHAT COMMAND... runs a command that must succeed.
check() {
	local output
	if output=$("${@:2}" 2>&1); then
		echo "ok    $1 (at $SECONDS s)"
	else
		printf 'FAIL  %s\n%s\n' "$1" "$output" | tee -a $failures
	fi
}

# fails TEXT COMMAND... runs a command that must fail, and print the text or exit with it as its code.
fails() {
	local output
	output=$("${@:2}" 2>&1) && return 1
	echo "$output (exit $?)" | tee /dev/stderr | grep -q "$1"
}

eventually() {
	for _ in $(seq 120); do
		"$@" >/dev/null 2>&1 && return
		sleep 1
	done
	"$@"
}

holds() { grep -x "$2" "$1" || ! cat "$1"; }
as() { DOCKER_HOST=tcp://$DOCKGATE_LISTEN DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH=$DOCKGATE_DIR/users/$1 docker "${@:2}"; }
run() { as "$1" run --pull never --network none "${@:3}" busybox sh -c "$2"; }
build() { printf 'FROM busybox\nRUN %s\n' "$3" | DOCKER_BUILDKIT=$1 as "$2" build --network none --no-cache -; }
quota() { printf 'kind: Namespace\nmetadata: {name: team-a}\nspec: {quota: %s}\n' "$1" >$DOCKGATE_DIR/policy/team-a.yaml; }
cpu_time() { awk '$1 == "usage_usec" {print $2}' "$1/cpu.stat"; }
take() { echo "dd if=/dev/zero of=/dev/null bs=$1 count=1"; }
# shellcheck disable=SC2016 # for the container's shell
forks='for i in $(seq 80); do sleep 600 & done'
spin='while :; do :; done'

# serve starts the package's units. They are not enabled, so the second boot begins with no gateway.
serve() {
	ln -sf /test/dockgate /usr/bin
	cp /test/dockgate.{service,socket} /etc/systemd/system
	systemctl daemon-reload
	systemctl start dockgate
	eventually as admin version
}

# capped CGROUP COMMAND... runs work that would take the whole CPU, under a quota of a quarter.
capped() {
	local before start=${EPOCHREALTIME/./} used passed
	before=$(cpu_time "$1")
	"${@:2}" || return
	used=$(($(cpu_time "$1") - before)) passed=$((${EPOCHREALTIME/./} - start))
	echo "$used of $passed microseconds"
	((used > 1000000 && used < passed * 3 / 10))
}

# caps CGROUP checks each limit of team-a, for containers and both builders.
caps() {
	local work="timeout 15 sh -c '$spin'; true"
	quota '{memory: 96Mi, pids: 60}'
	check "work within the quota runs" run alice "$(take 48M)" --rm
	check "memory and swap cap a container" fails "exit 137" run alice "$(take 128M)" --rm -m 1g --memory-swap -1
	check "pids cap a container" fails "can't fork" run alice "$forks" --rm --pids-limit -1
	for kit in 0 1; do
		check "memory caps a step with DOCKER_BUILDKIT=$kit" fails "code: 137" build $kit alice "$(take 128M)"
		check "pids cap a step with DOCKER_BUILDKIT=$kit" fails "can't fork" build $kit alice "$forks"
	done
	quota '{memory: 96Mi, pids: 60, cpus: 250m}'
	check "a changed quota applies with no request" eventually holds "$1/cpu.max" "25000 100000"
	check "cpus cap a container" capped "$1" run alice "$work" --rm --cpus 1
	for kit in 0 1; do
		check "cpus cap a step with DOCKER_BUILDKIT=$kit" capped "$1" build $kit alice "$work"
	done
}

# equal CGROUP CGROUP compares what two busy namespaces get.
equal() {
	local a b shells
	mapfile -t shells < <(docker inspect -f '{{.State.Pid}}' ns-bob__spin ns-team-a__spin{1,2})
	kill -USR1 "${shells[@]}"
	sleep 2
	a=$(cpu_time "$1") b=$(cpu_time "$2")
	sleep 10
	a=$(($(cpu_time "$1") - a)) b=$(($(cpu_time "$2") - b))
	kill -KILL "${shells[@]}"
	echo "$a and $b microseconds"
	((a * 4 < b * 5 && b * 4 < a * 5))
}

slices=/sys/fs/cgroup/dockgate.slice
team=$slices/dockgate-team_a.slice

first_boot() {
	busybox.sh busybox >/dev/null
	dockgate init &>/dev/null
	quota '{}'
	dockgate user add alice --namespace team-a &>/dev/null
	dockgate user add bob &>/dev/null
	for user in alice bob; do
		dockgate grant $user use hostimages busybox:latest >/dev/null
	done
	check "the gateway starts" serve
	check "the daemon has cgroup v2 and the systemd driver" test "$(docker info -f '{{.CgroupVersion}} {{.CgroupDriver}}')" = "2 systemd"

	local idle="trap '$spin' USR1; sleep 3600 & wait" # busy from the start, they would slow everything else
	check "a container runs with no quota" run bob "$idle" -d --name spin --cpu-shares 2
	for n in 1 2; do
		check "another namespace's runs" run alice "$idle" -d --name spin$n --cpu-shares 10000
	done
	check "one busy container gets as much as another namespace's two" equal $team $slices/dockgate-bob.slice
	check "the default leaves the host some memory" holds $slices/dockgate-bob.slice/memory.max '1[45][0-9]\{8\}'
	check "the default leaves the host some processes" holds $slices/dockgate-bob.slice/pids.max '[0-9]\{4\}'

	caps $team
	check "a service starts" run alice "sleep 3600" -d --init --name service --restart always
	systemctl stop dockgate.socket dockgate
}

second_boot() {
	check "after a reboot the service runs with no gateway" eventually docker exec ns-team-a__service true
	check "its memory is capped" fails "exit 137" docker exec ns-team-a__service sh -c "$(take 128M)"
	check "its CPU is capped" holds $team/cpu.max "25000 100000"
	check "its processes are capped" fails "can't fork" docker exec ns-team-a__service sh -c "exec >/dev/null; $forks"
	docker restart -t 0 ns-team-a__service >/dev/null

	check "the gateway starts again" serve
	check "the list shows the limit" sh -c 'dockgate namespace list | tee /dev/stderr | grep "^team-a .*[0-9][KM]iB/96MiB"'
	check "a namespace is cleaned" dockgate namespace clean team-a --yes
	check "its slice is gone" test ! -e $team -a ! -e /etc/systemd/system.control/dockgate-team_a.slice.d

	check "doctor --fix finds the file of a daemon that systemd started" dockgate doctor --fix --yes
	echo "      with that file and the cgroupfs driver, in a cgroup namespace as on the testbed:"
	systemctl stop docker.socket docker containerd
	systemd-run --quiet --unit daemon --property Delegate=yes --property PrivateMounts=yes \
		/test/cgroups.sh /test/engine dockerd --exec-opt native.cgroupdriver=cgroupfs
	eventually docker version
	check "the daemon remaps user IDs" sh -c 'docker info -f "{{.SecurityOptions}}" | grep userns'
	busybox.sh busybox >/dev/null
	caps /sys/fs/cgroup/test/engine/dockgate/ns-team-a
	check "a namespace is cleaned" dockgate namespace clean team-a --yes
	check "its cgroup is gone" test ! -e /sys/fs/cgroup/test/engine/dockgate/ns-team-a
}

[ -e /swap ] || { fallocate -l 512M /swap && chmod 600 /swap && mkswap -q /swap; }
check "the host has swap" swapon /swap
eventually docker version
if [ -e $DOCKGATE_DIR ]; then second_boot; else first_boot && [ ! -e $failures ] && exit 0; fi # which reboots
if [ -e $failures ]; then journalctl --unit dockgate --lines 30 --grep 'WARN|ERROR' --no-pager; else echo PASS; fi
exit 1 # which powers off
