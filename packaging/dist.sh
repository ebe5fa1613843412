#!/bin/bash
# Writes a static archive and a .deb for amd64 and arm64, and their checksums, into dist/.
# VERSION overrides the version, which is otherwise the last tag, or else the commit.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || git log -1 --date=format:%Y%m%d --format=0.0.0+%cd.%h)}
version=${version#v}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH

rm -rf dist
mkdir dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for arch in amd64 arm64; do
	name=dockgate_${version}_linux_$arch
	archive=$stage/$name deb=$stage/deb-$arch
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$archive/dockgate" ./cmd/dockgate
	cp -r docs configs/dockgate.service configs/dockgate.socket "$archive"
	tar -C "$stage" --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "dist/$name.tar.gz" "$name"

	install -D "$archive/dockgate" "$deb/usr/bin/dockgate"
	install -Dm644 -t "$deb/lib/systemd/system" configs/dockgate.service configs/dockgate.socket
	install -D packaging/generator "$deb/lib/systemd/system-generators/dockgate"
	# Any change to this file makes dpkg ask, on an upgrade, whether to drop the settings that were made in it.
	install -Dm644 packaging/default "$deb/etc/default/dockgate"
	mkdir -p "$deb/usr/share/doc"
	cp -r docs "$deb/usr/share/doc/dockgate"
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
done
cd dist
sha256sum -- * | tee "$stage/sums"
mv "$stage/sums" SHA256SUMS
