#!/bin/bash
# Writes into dist/, for amd64 and arm64: a static archive and a .deb for Linux, archives for macOS and Windows, and their checksums.
# VERSION overrides the version, which is otherwise the last tag, or else the commit.
# TARGETS builds only some, such as "linux/amd64 darwin/arm64".
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || git log -1 --date=format:%Y%m%d --format=0.0.0+%cd.%h)}
version=${version#v}
targets=${TARGETS:-$(echo {linux,darwin,windows}/{amd64,arm64})}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH

rm -rf dist
mkdir dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# The pages, and the files that they link to.
manual=(docs CHANGELOG.md configs/{admission,roles,webhook,traefik.yaml})

# pack SYSTEM ARCH FILE... makes the archive of one system, with the manual and the files. Its folder stays in $stage.
pack() {
	local name=dockgate_${version}_$1_$2
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$name/" ./cmd/dockgate
	cp -r --parents "${manual[@]}" "$stage/$name"
	[ $# = 2 ] || cp "${@:3}" "$stage/$name"
	tar -C "$stage" --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" "$name"
}

# package ARCH makes the .deb from the folder of that archive.
package() {
	local arch=$1 archive=$stage/dockgate_${version}_linux_$1 deb=$stage/deb-$1
	install -D "$archive/dockgate" "$deb/usr/bin/dockgate"
	install -Dm644 -t "$deb/lib/systemd/system" configs/dockgate.service configs/dockgate.socket
	install -D packaging/generator "$deb/lib/systemd/system-generators/dockgate"
	# Any change to this file makes dpkg ask, on an upgrade, whether to drop the settings that were made in it.
	install -Dm644 packaging/default "$deb/etc/default/dockgate"
	mkdir -p "$deb/usr/share/doc/dockgate"
	cp -r --parents "${manual[@]}" "$deb/usr/share/doc/dockgate"
	install -Dt "$deb/DEBIAN" packaging/deb/*
	echo /etc/default/dockgate >"$deb/DEBIAN/conffiles"
	cat >"$deb/DEBIAN/control" <<-END
		Package: dockgate
		Version: $version
		Architecture: $arch
		Maintainer: dockgate maintainers
		Section: admin
		Priority: optional
		Description: gateway that lets many users share one Docker daemon
		 A TLS-terminating reverse proxy for the Docker Engine API, with client
		 certificates, RBAC, admission and namespaces.
	END
	dpkg-deb --root-owner-group -Zgzip --build "$deb" "dist/dockgate_${version}_$arch.deb" >/dev/null
}

for target in $targets; do
	system=${target%/*} arch=${target#*/}
	if [ "$system" = linux ]; then
		pack linux "$arch" configs/dockgate.service configs/dockgate.socket
		package "$arch"
	else
		pack "$system" "$arch"
	fi
done
cd dist
sha256sum -- * | tee "$stage/sums"
mv "$stage/sums" SHA256SUMS
