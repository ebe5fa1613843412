# One Traefik for the sites of all namespaces. Run it on the daemon's host, where it reaches every
# container, in the folder of the bundle from: dockgate user add traefik --role traefik --host-wide
#
# Do not add the Docker provider: it takes rules from the labels of any user's container.
entryPoints:
  web:
    address: ":80"
providers:
  http:
    endpoint: https://localhost:2376/sites?domain=apps.example.com
    pollInterval: 1s
    tls: {ca: ca.pem, cert: cert.pem, key: key.pem}
global:
  checkNewVersion: false
