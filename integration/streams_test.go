package integration

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"dockgate/integration/testbed"
)

// hostOperator is a new user who may do anything, through RBAC and in no namespace.
func hostOperator(t *testing.T, gate *testbed.Gateway) *testbed.Client {
	t.Helper()
	return gate.AddUser(t, testbed.Name("operator"), "--role", "cluster-admin", "--host-wide")
}

// openReply is a reply whose body is still to be read. It needs no closing, as its connection ends with the test.
type openReply struct{ *http.Response }

func readReplyHead(reader *bufio.Reader) (openReply, error) {
	response, err := http.ReadResponse(reader, nil) //nolint:bodyclose // see openReply
	return openReply{response}, err
}

// sendByHand writes a request on a new connection, and reads the head of the reply.
func sendByHand(t *testing.T, c *testbed.Client, target, headers, body string) (testbed.Conn, *bufio.Reader, openReply) {
	t.Helper()
	conn := c.Dial(t)
	if body != "" {
		headers += "Content-Type: application/json\r\n"
	}
	_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: docker\r\n%sContent-Length: %d\r\n\r\n%s", target, headers, len(body), body)
	testbed.Check(t, err)
	reader := bufio.NewReader(conn)
	response, err := readReplyHead(reader)
	testbed.Check(t, err)
	return conn, reader, response
}

const upgradeToTCP = "Connection: Upgrade\r\nUpgrade: tcp\r\n"

func TestCoreRunAndExecKeepStreamsAndExitCodes(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	box := user.Sleeper(t, "--network", "none")
	noise := make([]byte, 3<<20)
	_, _ = rand.Read(noise)

	for _, start := range [][]string{{"run", "--rm", "--network", "none"}, {"exec"}} {
		target := map[string]string{"run": testbed.Image, "exec": box}[start[0]]
		for _, c := range []struct {
			name, flag, stdin, script string
			want                      testbed.Result
		}{
			{"output after the half-close", "-i=false", "", "sleep 0.3; echo out; echo err >&2; exit 7", testbed.Result{Stdout: "out\n", Stderr: "err\n", Code: 7}},
			{"input is echoed and ends", "-i", string(noise), "cat", testbed.Result{Stdout: string(noise)}},
			{"terminal", "-t", "", "sleep 0.1; test -t 1 && echo tty; exit 3", testbed.Result{Stdout: "tty\r\n", Code: 3}},
		} {
			t.Run(start[0]+"/"+c.name, func(t *testing.T) {
				got := user.Command(append(start, c.flag, target, "sh", "-c", c.script)...).WithStdin(c.stdin).Run(t)
				if got != c.want {
					t.Errorf("got exit code %d, %d bytes %.40q, stderr %q; want %d, %d bytes", got.Code, len(got.Stdout), got.Stdout, got.Stderr, c.want.Code, len(c.want.Stdout))
				}
			})
		}
	}
	user.Docker(t, "exec", "--detach", box, "touch", "/detached")
	testbed.Eventually(t, "the detached exec", func() bool { return user.Try(t, "exec", box, "test", "-e", "/detached").Code == 0 })
}

func TestCoreAttachIsAConversation(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	id := user.Docker(t, "run", "--detach", "--rm", "--interactive", "--network", "none", testbed.Image, "sh")
	attach := user.Command("attach", id).Start(t)
	for line, answer := range map[string]string{"echo $((6*7))": "42", "echo $((7*8))": "56"} {
		_, err := fmt.Fprintln(attach.Stdin, line)
		testbed.Check(t, err)
		attach.WaitFor(t, answer)
	}
	_, err := fmt.Fprintln(attach.Stdin, "exit 9")
	testbed.Check(t, err)
	if got := attach.Wait(t); got.Code != 9 {
		t.Errorf("want exit code 9, got %v", got)
	}
}

func TestCoreHijackWithAndWithoutUpgrade(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	box := user.Sleeper(t, "--network", "none")
	for headers, status := range map[string]int{upgradeToTCP: http.StatusSwitchingProtocols, "": http.StatusOK} {
		var exec struct{ ID string }
		user.Do(t, "POST", "/containers/"+box+"/exec", `{"AttachStdin":true,"AttachStdout":true,"Cmd":["wc","-c"]}`).Decode(t, &exec)
		conn, reader, response := sendByHand(t, user, "POST /exec/"+exec.ID+"/start", headers, `{"Detach":false}`)
		if response.StatusCode != status || !strings.HasPrefix(response.Header.Get("Content-Type"), "application/vnd.docker.") {
			t.Fatalf("with headers %q: got %s %v, want %d", headers, response.Status, response.Header, status)
		}
		_, err := io.WriteString(conn, "12345")
		testbed.Check(t, err)
		testbed.Check(t, conn.CloseWrite())
		output, err := io.ReadAll(reader)
		if want := "\x01\x00\x00\x00\x00\x00\x00\x025\n"; err != nil || string(output) != want {
			t.Errorf("with headers %q: got %q, %v; want %q", headers, output, err, want)
		}
	}
}

func TestCoreWebsocketAttach(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	id := user.Docker(t, "run", "--detach", "--rm", "--interactive", "--network", "none", testbed.Image, "head", "-n", "1")
	config, err := websocket.NewConfig("ws://docker/v1.41/containers/"+id+"/attach/ws?stream=1&stdin=1&stdout=1", "http://docker")
	testbed.Check(t, err)
	socket, err := websocket.NewClient(config, user.Dial(t))
	testbed.Check(t, err)
	_, err = io.WriteString(socket, "hello\n")
	testbed.Check(t, err)
	if echo, err := bufio.NewReader(socket).ReadString('\n'); echo != "hello\n" {
		t.Errorf("got %q, %v", echo, err)
	}
}

func TestCoreWaitAnswersBeforeTheContainerEnds(t *testing.T) {
	t.Parallel()
	user := hostOperator(t, testbed.SharedGateway(t))
	id := user.Docker(t, "create", "--rm", "--network", "none", testbed.Image, "sh", "-c", "exit 5")
	_, _, response := sendByHand(t, user, "POST /v1.41/containers/"+id+"/wait?condition=removed", "", "")
	user.Docker(t, "start", id)
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), `"StatusCode":5`) {
		t.Errorf("got %s %q, %v", response.Status, body, err)
	}
}

func TestCoreFollowersGetEachPieceWhenItIsSent(t *testing.T) {
	t.Parallel()
	testbed.SkipIfRootless(t, "cgroups, which docker top and stats need")
	user := hostOperator(t, testbed.SharedGateway(t))
	box := user.Sleeper(t, "--network", "none")
	logs := user.Command("logs", "--follow", box).Start(t)
	stats := user.Command("stats", "--format", "{{.Name}} has {{.PIDs}}", box).Start(t)
	_, _, events := sendByHand(t, user, `GET /events?filters={"container":["`+box+`"],"event":["top"]}`, "", "")
	lines := bufio.NewReader(events.Body)

	for _, word := range []string{"first", "second"} {
		user.Docker(t, "exec", box, "sh", "-c", "echo "+word+" >/proc/1/fd/1")
		logs.WaitFor(t, word)
		user.Docker(t, "top", box)
		if event, err := lines.ReadString('\n'); !strings.Contains(event, `"Action":"top"`) {
			t.Fatalf("got event %q, %v", event, err)
		}
	}
	stats.WaitFor(t, box+" has 1")
	user.Docker(t, "kill", box)
	if got := logs.Wait(t); got.Code != 0 || got.Stdout != "first\nsecond\n" {
		t.Errorf("logs: %v", got)
	}
}

// The silence is longer than the gateway's deadlines for a handshake, headers and a body.
func TestSilenceEndsNoStream(t *testing.T) {
	t.Parallel()
	const silence = 33 * time.Second
	user := hostOperator(t, testbed.SharedGateway(t))
	box, stubborn := user.Sleeper(t, "--network", "none"), user.Sleeper(t, "--network", "none")
	events := user.Command("events", "--filter", "container="+stubborn, "--filter", "event=die").Start(t)
	exec := user.Command("exec", "--interactive", box, "cat").Start(t)

	start := time.Now()
	user.Docker(t, "stop", "--timeout", fmt.Sprint(silence.Seconds()), stubborn)
	if took := time.Since(start); took < silence {
		t.Fatalf("stop came back after %v, before the daemon's answer", took)
	}
	events.WaitFor(t, "container die")
	_, err := io.WriteString(exec.Stdin, "still here\n")
	testbed.Check(t, err)
	exec.WaitFor(t, "still here")
}
