package connect

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// Whatever runs a process or reads a container's files waits for the upload. Whatever reports a
// process's end waits for the download. A container with no local files waits for neither.

func (p *proxy) start(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	if r == nil {
		return p.link.RoundTrip(c.Request)
	}
	end, err := p.prepareStart(c.Context(), r)
	if err != nil {
		if r.AutoRemove { // as the daemon does when a start fails: "docker run --rm" waits for it
			p.discard(r.ID)
		}
		return nil, err
	}
	reply, err := p.link.RoundTrip(c.Request)
	end(succeeded(reply, err))
	p.promptList() // it may have ended already
	return reply, err
}

// prepareStart uploads the container's files and opens its ports. The caller reports the start's outcome to end.
func (p *proxy) prepareStart(ctx context.Context, r *record) (end func(started bool), err error) {
	if err := p.folders.restore(r); err != nil {
		return nil, err
	}
	if err := p.folders.upload(ctx, r); err != nil {
		return nil, err
	}
	if p.containers.contested(r) { // the other container may have just ended
		if err := p.reconcile(ctx); err != nil {
			p.log.Warn("cannot list containers", "error", err)
		}
	}
	return p.containers.beginStart(r)
}

// stop also serves a removal. Only the list forgets a container, as the name may have meant another.
func (p *proxy) stop(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	reply, err := p.link.RoundTrip(c.Request)
	if r == nil || !succeeded(reply, err) {
		return reply, err
	}
	p.containers.stopped(r)
	p.promptList()
	return p.afterDownload(c, r, reply)
}

func (p *proxy) rename(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	reply, err := p.link.RoundTrip(c.Request)
	if r != nil && succeeded(reply, err) {
		p.containers.rename(r, nameInQuery(c))
	}
	return reply, err
}

func nameInQuery(c call) string { return strings.TrimPrefix(c.URL.Query().Get("name"), "/") }

func (p *proxy) afterDownload(c call, r *record, reply *http.Response) (*http.Response, error) {
	if err := p.folders.download(c.Context(), r); err != nil {
		_ = reply.Body.Close()
		return nil, err
	}
	return reply, nil
}

func (p *proxy) readArchive(c call) (*http.Response, error) {
	if err := p.folders.upload(c.Context(), p.containers.find(c.name)); err != nil {
		return nil, err
	}
	return p.link.RoundTrip(c.Request)
}

func (p *proxy) writeArchive(c call) (*http.Response, error) {
	reply, err := p.readArchive(c)
	if !succeeded(reply, err) {
		return reply, err
	}
	return p.afterDownload(c, p.containers.find(c.name), reply)
}

// createExec does the upload, as the CLI shows no message of a refused exec start.
func (p *proxy) createExec(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	if err := p.folders.upload(c.Context(), r); err != nil {
		return nil, err
	}
	reply, err := p.link.RoundTrip(c.Request)
	if !r.writes() || !succeeded(reply, err) {
		return reply, err
	}
	id, err := createdID(reply)
	if err != nil {
		return nil, err
	}
	p.execs.Add(id, r)
	return reply, nil
}

// wait passes the header on at once, as clients start the container only then, and holds back the outcome.
func (p *proxy) wait(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	reply, err := p.link.RoundTrip(c.Request)
	if !r.writes() || !succeeded(reply, err) {
		return reply, err
	}
	outcome := reply.Body
	held, release := io.Pipe()
	reply.Body = held
	reply.ContentLength = -1
	reply.Header.Del("Content-Length")
	go func() { // the request's end closes the pipe, and ends the reading
		body, err := readAll(outcome)
		if err == nil {
			_, err = release.Write(p.outcomeAfterDownload(c.Context(), r, body))
		}
		release.CloseWithError(err)
	}()
	return reply, nil
}

// outcomeAfterDownload turns the outcome into a failure if the files did not arrive, so that `&& cat out` reads no old file.
func (p *proxy) outcomeAfterDownload(ctx context.Context, r *record, outcome []byte) []byte {
	const dockerFailed = 125 // the CLI's exit code for a failure of its own
	if err := p.folders.download(ctx, r); err != nil {
		outcome, _ = json.Marshal(container.WaitResponse{StatusCode: dockerFailed, Error: &container.WaitExitError{Message: err.Error()}})
	}
	return outcome
}

// endOfProcess returns what a hijacked call does before the client sees the end of its output.
func (p *proxy) endOfProcess(parsed *engine.Request) func(io.Writer, http.Header) {
	var r *record
	if find := attached[parsed.Route]; find != nil {
		r = find(p, parsed.NameInPath())
	}
	return func(output io.Writer, reply http.Header) {
		err := p.folders.download(p.life, r)
		if err == nil {
			return
		}
		message := []byte(err.Error() + "\r\n")
		if reply.Get("Content-Type") == types.MediaTypeMultiplexedStream {
			const systemError = 3 // the stream that makes a client fail with its text
			message = append(binary.BigEndian.AppendUint32([]byte{systemError, 0, 0, 0}, uint32(len(message))), message...)
		}
		_, _ = output.Write(message) // nobody else is left to tell
	}
}
