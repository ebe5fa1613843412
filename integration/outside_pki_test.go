package integration

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"dockgate/integration/testbed"
)

// opensslPKI defines shell functions for an RSA hierarchy made as an administrator would: each
// certificate is a folder with key.pem, and cert.pem with its intermediates.
const opensslPKI = `
issue() { # NAME ISSUER SUBJECT EXTENSIONS
	mkdir -p $1; [ -f $1/key.pem ] || openssl genrsa -traditional -out $1/key.pem 2048
	openssl req -new -key $1/key.pem -subj "$3" -out $1/csr
	printf "$4" >$1/ext
	openssl x509 -req -in $1/csr -CA $2/cert.pem -CAkey $2/key.pem -days 2 -extfile $1/ext -out $1/new
	[ $2 != middle ] || cat middle/cert.pem >>$1/new
	mv $1/new $1/cert.pem; cp root/cert.pem $1/ca.pem
}
root() { mkdir $1; openssl req -x509 -newkey rsa:2048 -nodes -keyout $1/key.pem -out $1/cert.pem -subj /CN=$1 -days 2; }
server() { issue server middle /CN=$1 'subjectAltName=IP:127.0.0.1\nextendedKeyUsage=serverAuth'; }
user() { mkdir $1; cp server/key.pem $1; issue $1 $2 "$3" 'extendedKeyUsage=clientAuth'; }
ca() { openssl ca -config ca.cnf -cert middle/cert.pem -keyfile middle/key.pem "$@"; }
`

func TestAnOutsidePKIWorksAndChangesWithoutARestart(t *testing.T) {
	t.Parallel()
	testbed.Require(t)
	dir := testbed.Files(t, map[string]string{
		"index":  "",
		"ca.cnf": "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=2\n",
	})
	openssl := func(script string) { testbed.Command("/bin/sh", "-ec", opensslPKI+script).In(dir).OK(t) }
	openssl(`root root; root next; cp root/cert.pem trusted.pem
		issue middle root /CN=middle 'basicConstraints=critical,CA:true\nkeyUsage=keyCertSign,cRLSign'
		server first
		user alice middle /O=dev/O=ops/CN=alice; user bob middle /O=ops/CN=bob; user carol next /O=ops/CN=carol
		user boss middle /O=system:masters/CN=boss; user nameless middle /O=ops; user impostor middle /O=ops/CN=system:dockgate
		ca -gencrl -out crl.pem`)
	g := testbed.NewGateway(t, testbed.GatewayOptions{
		Env: []string{
			"DOCKGATE_TLS_CERT=" + dir + "/server/cert.pem", "DOCKGATE_TLS_KEY=" + dir + "/server/key.pem",
			"DOCKGATE_TLS_CLIENT_CA=" + dir + "/trusted.pem", "DOCKGATE_TLS_CRL=" + dir + "/crl.pem",
			"SSL_CERT_FILE=" + dir + "/next/cert.pem", // a CA that the system trusts
		},
		Policy: map[string]string{"ops.yaml": `{kind: ClusterRoleBinding, metadata: {name: ops}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: ops}]}`},
	})
	as := func(name string) *testbed.Client {
		return testbed.NewClient(t, "tcp://"+g.Addr, filepath.Join(dir, name))
	}
	await := func(name string, status int) {
		t.Helper()
		c := as(name)
		testbed.Eventually(t, name+" gets "+http.StatusText(status), func() bool { return pingOn(c.Dial(t)) == status })
	}
	if _, err := os.Stat(filepath.Join(g.Dir, "pki")); !os.IsNotExist(err) {
		t.Errorf("a CA was made that nothing uses: %v", err)
	}
	container := as("alice").Sleeper(t, "--network", "none")
	as("boss").Refused(t, `User "boss" cannot list`, "ps")
	for _, name := range []string{"nameless", "impostor", "carol"} {
		as(name).Refused(t, "Unauthorized", "ps")
	}
	_, aliceEcho := openEcho(t, as("alice"), container)
	bobExec, _ := openEcho(t, as("bob"), container)

	openssl(`rm server/key.pem; server second; cat next/cert.pem >>trusted.pem`)
	testbed.Eventually(t, "the new server certificate is in use", func() bool {
		return as("alice").Dial(t).(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName == "second"
	})
	await("carol", http.StatusOK)
	aliceEcho()

	openssl(`echo broken >server/cert.pem; ca -revoke bob/cert.pem; ca -gencrl -out crl.pem`)
	bobExec.Wait(t)
	await("bob", http.StatusUnauthorized)
	g.Process.WaitFor(t, "cert.pem holds no PEM certificate")

	openssl(`cp root/cert.pem trusted.pem`)
	await("carol", http.StatusUnauthorized)
	aliceEcho()
}

func TestBuiltInUsersTrustAnOutsideServerCertificate(t *testing.T) {
	t.Parallel()
	testbed.Require(t)
	server := testbed.NewPKI(t).Server(t, "127.0.0.1")
	testbed.Command("/bin/sh", "-ec", "cat cert.pem ca.pem >chain.pem").In(server).OK(t)
	g := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_TLS_CERT=" + server + "/chain.pem", "DOCKGATE_TLS_KEY=" + server + "/key.pem"}})
	g.Admin(t).Docker(t, "ps")
}
