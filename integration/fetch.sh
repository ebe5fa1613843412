#!/bin/bash
# Fills the cache with the real engines, clients and tools that the tests use.
#
#   integration/fetch.sh            all that CI needs
#   integration/fetch.sh tests      all that `make test` needs
#   integration/fetch.sh PART...    some of: host 29 28 26 20.10 tools testcontainers node ci-tools ansible servers provider releases rootless lint systemd vm
#
# Needs root on Debian, and micromamba for what comes from conda-forge. A part that is already there
# costs nothing, and several runs may share the cache at once. To renew a part, delete its folder.
set -euo pipefail

cache=${DOCKGATE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dockgate-test}
checkout=$(dirname "$0")/..
testdata=$(dirname "$0")/testdata
suite_source=$testdata/testcontainers
node_source=$testdata/node
test_parts=(29 28 26 20.10 tools testcontainers node ci-tools ansible servers provider releases)
host_packages=(debootstrap iproute2 procps busybox-static haproxy nginx-light)

die() {
	echo "fetch.sh: $*" >&2
	exit 1
}

# cannot gives up on what this machine cannot fetch. The tests that need it are skipped, except in CI.
cannot() {
	[ "${CI:-}" != true ] || die "$*"
	echo "fetch.sh: $*; what needs it will be skipped" >&2
	exit 0
}

# host installs what runs outside the engines' own file systems.
host() {
	dpkg -s "${host_packages[@]}" >/dev/null 2>&1 && return
	apt-get update -qq
	# RUNLEVEL=1 keeps the packages from starting their servers.
	RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${host_packages[@]}" >/dev/null
}

# mirror prints the Debian archive that this machine's apt uses.
mirror() {
	# shellcheck disable=SC2016 # apt expands the field
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# debian DIR SUITE PACKAGES makes a file system of one Debian suite.
debian() {
	[ -n "$(mirror)" ] || apt-get update -qq
	[ -n "$(mirror)" ] || die "apt's sources name no Debian archive"
	# In its own mount namespace, an interrupted debootstrap leaves nothing mounted.
	unshare --mount debootstrap --variant=minbase --include="docker.io,iptables,iproute2,procps,xz-utils$3" "$2" "$1" "$(mirror)"
	rm -rf "$1/var/cache/apt"
	[ "$2" != sid ] || chroot "$1" dockerd --version | grep -q 'version 28\.' || back_to_28 "$1"
}

# back_to_28 DIR puts Engine and CLI 28 in the place of sid's, once that has moved on. The tests expect
# what 28 does, and no other suite has it. The daemon is built from its Go module, which takes minutes.
back_to_28() {
	local version=28.5.2 module=github.com/docker/docker source=$1/source
	command -v micromamba >/dev/null || die "Debian sid no longer has Engine 28, and making it takes micromamba"
	go mod download -C / "$module@v$version+incompatible"
	cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module@v$version+incompatible" "$source"
	mv "$source/vendor.mod" "$source/go.mod"
	mv "$source/vendor.sum" "$source/go.sum"
	rm -f "$1"/usr/{bin,sbin}/{dockerd,docker-proxy,docker}
	CGO_ENABLED=0 go build -C "$source" -mod=mod -buildvcs=false -tags exclude_graphdriver_btrfs \
		-ldflags "-X $module/dockerversion.Version=$version" -o "$1/usr/sbin/" ./cmd/dockerd ./cmd/docker-proxy
	rm -r "$source"
	conda "$1/cli" 'docker-cli=28'
	ln "$1/cli/bin/docker" "$1/usr/bin"
}

# vm DIR makes the disk of a virtual machine with cgroup v2, systemd and Docker, and installs qemu on this one.
vm() {
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends qemu-system-x86 e2fsprogs
	debian "$1/root" trixie ,systemd-sysv,dbus,udev,linux-image-cloud-amd64,docker-cli,docker-buildx,apparmor,busybox-static
	cp -L "$1"/root/{vmlinuz,initrd.img} "$1"
	mkfs.ext4 -q -d "$1/root" "$1/disk" 4G
	rm -rf --one-file-system "$1/root"
}

# conda DIR PACKAGE... installs programs from conda-forge into DIR/bin. The installs take turns, as
# they share one package cache, and each gets a second try.
conda() {
	local install=(flock "$cache/conda.lock" micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}")
	"${install[@]}" || { rm -rf "$1" && "${install[@]}"; }
}

# suite DIR CHECKSUM builds the Testcontainers test and its reaper, as the tests have no network to do it with.
suite() {
	CGO_ENABLED=0 go test -C "$suite_source" -c -vet=off -o "$1/suite"
	CGO_ENABLED=0 go build -C "$suite_source" -buildvcs=false -ldflags=-s -o "$1/ryuk" ./ryuk
}

# provider DIR CHECKSUM builds the OpenID provider. It is a module of its own, so that dockgate does not depend on it.
provider() {
	go build -C "$testdata/provider" -buildvcs=false -ldflags=-s -o "$1/provider" .
}

# node DIR CHECKSUM installs Node.js, which Debian has only in too old a version, and the clients that the lock file pins.
node() {
	conda "$1" 'nodejs=24'
	cp "$node_source"/package{,-lock}.json "$1"
	cd "$1"
	PATH=$1/bin:$PATH npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier
}

# servers DIR makes the files of one image with Debian's PostgreSQL and nginx, and the libraries that they load.
servers() {
	local root=$1/root all=$1/all deb libraries loader
	mkdir -p "$1/debs/partial" "$root"/{bin,etc,tmp,usr/lib,usr/share,var/lib/nginx,var/log/nginx}
	[ -n "$(mirror)" ] || apt-get update -qq
	# With an empty list of installed packages, apt gets every dependency.
	apt-get install -qq --download-only --no-install-recommends -o Dir::State::status=/dev/null -o Dir::Cache::archives="$1/debs" postgresql nginx-light
	rm -f "$1"/debs/{libllvm,libz3,perl,libperl,locales}* # large, and only for what the tests do not use
	for deb in "$1"/debs/*.deb; do
		dpkg-deb --extract "$deb" "$all"
	done
	cp -a "$all/usr/lib/postgresql" "$root/usr/lib"
	cp -a "$all"/usr/share/{postgresql,zoneinfo} "$root/usr/share"
	rm -rf "$root"/usr/lib/postgresql/*/lib/bitcode "$root"/usr/share/postgresql/*/man
	cp "$all/usr/sbin/nginx" /bin/busybox "$root/bin"
	ln -sr "$root"/usr/lib/postgresql/*/bin/* "$root/bin"
	/bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox "$root/bin/{}"
	libraries=$(echo "$all"/usr/lib/*-linux-gnu)
	LD_LIBRARY_PATH=$libraries ldd "$root"/bin/{nginx,postgres,initdb,psql} >"$1/ldd"
	awk '$2 == "=>" {print $3}' "$1/ldd" | sort -u | xargs cp -Lt "$root/usr/lib"
	loader=$(awk '/^\t\// {print $1; exit}' "$1/ldd")
	install -D "$loader" "$root$loader"
	printf 'root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >"$root/etc/passwd"
	printf 'root:x:0:\npostgres:x:999:\nnogroup:x:65534:\n' >"$root/etc/group"
	chmod 1777 "$root/tmp"
	tar -C "$root" -cf "$1/image.tar" .
	rm -r "$root" "$all" "$1/debs"
}

# release DIR COMMIT builds dockgate as it was released. The flags are the testbed's, so the two share compiled dependencies.
release() {
	mkdir -p "$1/source"
	git -C "$checkout" archive "$2" | tar -xC "$1/source"
	go build -C "$1/source" -buildvcs=false -o "$1/dockgate" ./cmd/dockgate
	rm -r "$1/source"
}

# releases builds each commit that testdata/releases lists.
releases() {
	grep -v '^#' "$testdata/releases" | while read -r commit; do
		git -C "$checkout" cat-file -e "$commit" || cannot "building release $commit takes a full clone"
		once "release-$commit" release "$commit"
	done
}

# moby DIR VERSION makes Engine 29, which no distribution has yet: 28's files, with dockerd built
# from its Go module and with the newest clients.
moby() {
	cp -al "$cache/engine-28" "$1"
	rm "$1/.done" "$1/usr/sbin/dockerd"
	GOBIN=$1/usr/sbin CGO_ENABLED=0 go install -tags no_libnftables,exclude_graphdriver_btrfs \
		-ldflags "-X github.com/moby/moby/v2/dockerversion.Version=29.0.0+$2" "github.com/moby/moby/v2/cmd/dockerd@$2"
	conda "$1/conda" 'docker-cli=29' 'docker-buildx=0.34.1' docker-compose
	ln -f "$1/conda/bin/docker" "$1/usr/bin"
	cd "$1/usr/libexec/docker/cli-plugins"
	ln -f "$1/conda/bin/docker-compose" .
	# This buildx does not know its own version, and Compose refuses to build with such a one.
	rm docker-buildx
	install /dev/stdin docker-buildx <<-EOF
		#!/bin/sh
		[ "\$1" = docker-cli-plugin-metadata ] || exec "$1/conda/bin/docker-buildx" "\$@"
		echo '{"SchemaVersion": "0.1.0", "Vendor": "conda-forge", "Version": "v0.34.1"}'
	EOF
}

# rootless DIR installs what a rootless engine runs under. newuidmap must be setuid, so it goes on the machine itself.
rootless() {
	[ -n "$(mirror)" ] || apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends rootlesskit slirp4netns uidmap
	mkdir "$1"
}

# once NAME COMMAND ARG... runs COMMAND DIR ARG... unless the same recipe has already filled DIR.
once() (
	dir=$cache/$1
	exec 9>"$dir.lock"
	flock 9
	[ "$(cat "$dir/.done" 2>/dev/null)" = "$*" ] && return
	case $2 in
	conda | node | moby) command -v micromamba >/dev/null || cannot "fetching $1 takes micromamba" ;;
	esac
	echo "fetching $1 into $dir"
	rm -rf --one-file-system "$dir"
	trap 'tail -n 20 "$dir.log" >&3; echo "fetch.sh: $dir is incomplete; see $dir.log" >&3' EXIT
	exec 3>&2 >"$dir.log" 2>&1
	"$2" "$dir" "${@:3}"
	echo "$*" >"$dir/.done"
	trap - EXIT
)

part() {
	case $1 in
	host) ;;
	28) once engine-28 debian sid ,docker-cli,docker-buildx,docker-compose,python3-docker,docker-registry ;;
	29)
		part 28 # not joined by &&, under which a failure inside it would go unnoticed
		once engine-29 moby v2.0.0-beta.24
		;;
	26) once engine-26 debian trixie ,docker-cli,docker-buildx,docker-compose ;;
	20.10) once engine-20.10 debian bookworm "" ;;
	tools) once tools conda 'docker-cli=29' opa traefik prometheus ;;
	testcontainers) once testcontainers suite "$(cat "$suite_source"/{go.mod,*.go,ryuk/*.go} | cksum)" ;;
	node) once node node "$(cksum <"$node_source/package-lock.json")" ;;
	ci-tools) once ci-tools conda act trivy ;;
	ansible) once ansible conda --no-pyc ansible requests ;;
	servers) once servers servers ;;
	provider) once provider provider "$(cat "$testdata"/provider/{go.mod,*.go} | cksum)" ;;
	releases) releases ;;
	lint) once lint conda golangci-lint ;;
	rootless) once rootless rootless ;;
	systemd) once systemd debian bookworm ,systemd ;;
	vm) once vm vm ;;
	*) die "unknown part $1; choose from: host 29 28 26 20.10 tools testcontainers node ci-tools ansible servers provider releases rootless lint systemd vm" ;;
	esac
}

case $* in
"") set -- "${test_parts[@]}" lint ;;
tests) set -- "${test_parts[@]}" ;;
esac
mkdir -p "$cache"
if [ "$*" != lint ]; then
	[ "$(id -u)" = 0 ] && [ -e /etc/debian_version ] || cannot "fetching an engine takes root on Debian"
	host
fi
pids=()
for name; do
	part "$name" &
	pids+=($!)
done
status=0
for pid in "${pids[@]}"; do
	wait "$pid" || status=1
done
exit $status
