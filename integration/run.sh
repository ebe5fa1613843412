#!/bin/bash
# run.sh DOCKGATE
# Serves in front of this machine's Docker daemon or, where there is none, of a throwaway engine,
# and prints the commands that lead to a first page on localhost.
set -euo pipefail
here=$(cd "${0%/*}" && pwd)
dockgate=$(cd "${1%/*}" && pwd)/${1##*/}
dir=$(mktemp -d /tmp/dockgate-run.XXXXXX)
trap 'trap "" INT TERM; kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$dir"' EXIT
programs=${dockgate%/*}
lend=

throwaway() {
	"$here/fetch.sh" 28
	local rootfs=${DOCKGATE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dockgate-test}/engine-28
	export DOCKGATE_UPSTREAM=unix://$dir/docker.sock
	# shellcheck disable=SC2016 # isolate.sh sets the variable
	setpriv --pdeathsig TERM "$here/testbed/isolate.sh" \
		sh -c 'exec "$0" "$1" "$DOCKGATE_TEST_WORK/engine" --host "$2" --default-address-pool base=172.16.0.0/12,size=24' \
		"$here/testbed/dockerd.sh" "$rootfs" "$DOCKGATE_UPSTREAM" >"$dir/log" 2>&1 &
	until grep -qs "API listen on" "$dir/log"; do
		kill -0 $! 2>/dev/null || { cat "$dir/log" >&2 && exit 1; }
		sleep 0.1
	done
	mkdir "$dir/bin"
	ln -s "$rootfs/usr/bin/docker" "$dir/bin/"
	programs+=:$dir/bin
	env -i PATH="$dir/bin:/usr/bin:/bin" DOCKER_HOST="$DOCKGATE_UPSTREAM" "$here/testbed/busybox.sh" busybox >/dev/null
	lend=yes
	echo "This machine has no Docker daemon, so a throwaway engine is running at $DOCKGATE_UPSTREAM."
	echo "It has one image, busybox, and no way out to the network. All that it holds is lost when you stop dockgate."
}

commands() {
	printf 'export PATH=%q:"$PATH"\n' "$programs"
	[ -z "${DOCKGATE_DIR:-}" ] || printf 'export DOCKGATE_DIR=%q\n' "$DOCKGATE_DIR"
	echo "cd $dir"
	echo "dockgate user add alice --out alice"
	[ -z "$lend" ] || echo "dockgate grant alice use hostimages busybox:latest"
	echo "(. alice/env.sh && dockgate connect)"
	echo "mkdir site && echo 'Hello from a container' >site/index.html"
	# shellcheck disable=SC2016 # the reader's shell expands it
	echo 'docker run -d --rm --init -p 8080:80 -v "$PWD/site":/www busybox httpd -f -h /www'
	if command -v curl >/dev/null; then
		echo "curl -sS --retry 5 --retry-all-errors http://localhost:8080/"
	else
		echo "docker ps    # then open http://localhost:8080/"
	fi
}

if [ -z "${DOCKGATE_UPSTREAM:-}" ] && [ ! -e /var/run/docker.sock ]; then
	if [ "$(id -u)" != 0 ] || [ ! -e /etc/debian_version ]; then
		echo "There is no /var/run/docker.sock, and a throwaway engine takes root on Debian. Set DOCKGATE_UPSTREAM to your daemon." >&2
		exit 1
	fi
	throwaway >&2
fi
unset DOCKGATE_TEST_CACHE DOCKGATE_TEST_WORK DOCKGATE_TEST_ENGINE # dockgate would warn of them

"$dockgate" init >"$dir/init" 2>&1 || { cat "$dir/init" >&2 && exit 1; }
{
	printf '\nIn another terminal, as this account:\n\n'
	commands | sed 's/^/  /'
	printf '\nWhen you are done, "dockgate disconnect" selects your Docker context again.\n\n'
} >&2
"$dockgate" serve &
wait $!
