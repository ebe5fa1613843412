package integration

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestDoctorNamesEachFaultAndItsFix(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Stopped: true})
	gate.Command("doctor").Fails(t, "Fix: run `dockgate init`")
	if _, err := os.Stat(gate.Dir); err == nil {
		t.Error("doctor made the state folder")
	}
	gate.Run(t, "init")
	report := gate.Run(t, "doctor")
	for _, want := range []string{"ok    daemon", "ok    address pools namespaces use", "ok    certificates", "the authorizers are node, rbac"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}

	gate.Command("doctor", "--upstream", "unix://"+gate.Dir+"/absent.sock").Fails(t, "Fix: start the daemon")
	gate.Command("doctor", "--upstream", "unix://"+gate.Engine.Socket+",unix://"+gate.Dir+"/absent.sock").Fails(t, "is not a working Swarm manager")
	gate.Command("doctor", "--authorization-plugin", "absent").Fails(t, `no plugin "absent"`)
	gate.Command("doctor", "--tls-client-ca", gate.Dir+"/absent.pem").Fails(t, "FAIL  certificates")
	shortLived := testbed.NewPKI(t).Server(t, "127.0.0.1")
	if report := gate.Run(t, "doctor", "--tls-cert", shortLived+"/cert.pem", "--tls-key", shortLived+"/key.pem"); !strings.Contains(report, "Fix: replace the file in DOCKGATE_TLS_CERT") {
		t.Errorf("with a certificate that ends tomorrow:\n%s", report)
	}
	testbed.Check(t, os.WriteFile(gate.PolicyFile("typo.yaml"), []byte("kind: AuthorizationConfiguration\nplugins:\n- name: a\n- name: ../b\n"), 0o600))
	gate.Command("doctor").Fails(t, "typo.yaml:4")
}

func TestDoctorWarnsOfAnOldOrOpenDaemon(t *testing.T) {
	t.Parallel()
	socket := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		_, _ = io.WriteString(w, map[string]string{
			"/info":     `{"ServerVersion":"20.10.24","Warnings":["WARNING: API is accessible on http://0.0.0.0:2375 without encryption."]}`,
			"/networks": `[{"Driver":"bridge"},{"Driver":"host"}]`,
		}[r.URL.Path])
	}))
	testbed.Check(t, os.Chmod(socket, 0o666))
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket, Stopped: true})
	gate.Run(t, "init")
	report := gate.Run(t, "doctor")
	for _, want := range []string{"Fix: upgrade to Engine 26", "Fix: chmod 660", "--tlsverify", "namespaces use 0 subnets"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}
}
