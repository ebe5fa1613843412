# docker build -t dockgate .
# From a binary that is already built, with no base image to pull:
# make build && docker build --build-context binary=bin -t dockgate .
FROM --platform=$BUILDPLATFORM golang:1.26 AS binary
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o /dockgate ./cmd/dockgate

# The binary has the public CA certificates built in. To trust others in their place, mount them and set SSL_CERT_FILE.
FROM scratch
COPY --from=binary /dockgate /usr/bin/dockgate
# WORKDIR makes the state folder as this user, and a new volume takes its owner from it.
USER 65532:65532
WORKDIR /var/lib/dockgate
VOLUME /var/lib/dockgate
ENV DOCKGATE_DIR=/var/lib/dockgate TMPDIR=/var/lib/dockgate DOCKGATE_LISTEN=:2376
EXPOSE 2376
ENTRYPOINT ["dockgate"]
CMD ["serve"]
