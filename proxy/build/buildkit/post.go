package buildkit

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"

	api "github.com/docker/docker/api/types/build"
	"github.com/docker/go-units"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/frontend/dockerui"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/grpchijack"
	"github.com/moby/buildkit/session/upload/uploadprovider"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/progress"
)

// Build serves POST /build?version=2 as a job on the tunnel, as the daemon's own handler would
// run the frontend out of sight. r has plain names. It closes the tunnel in the end.
func (t *Tunnel) Build(ctx context.Context, r *engine.Request) (*http.Response, error) {
	return progress.Stream(ctx, func(ctx context.Context, out *progress.Output) error {
		defer t.Close()
		job, err := t.jobFor(ctx, r)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if id := r.Query.Get("buildid"); id != "" {
			t.service.cancels.Store(string(t.refs)+id, &cancel)
			defer t.service.cancels.CompareAndDelete(string(t.refs)+id, &cancel)
		}
		if r.Query.Get("remote") == "" {
			err = t.upload(ctx, cmp.Or[io.Reader](r.Upload, http.NoBody), job)
		}
		if err == nil {
			err = t.report(ctx, job, r.Bool("q"), out)
		}
		if _, ours := errors.AsType[*engine.Error](err); err != nil && !ours {
			err = engine.Errorf(http.StatusInternalServerError, "%s", status.Convert(t.explain(err)).Message())
		}
		return err
	})
}

// Cancel serves POST /build/cancel, for the requester's own builds.
func (s *Service) Cancel(r *build.Requester, id string) {
	if cancel, found := s.cancels.Load(string(scopeOf(r).refs()) + id); found {
		(*cancel.(*context.CancelFunc))()
	}
}

// jobFor reads the parameters that the daemon would pass on to BuildKit.
func (t *Tunnel) jobFor(ctx context.Context, r *engine.Request) (*control.SolveRequest, error) {
	var options api.ImageBuildOptions
	for key, into := range map[string]any{
		"buildargs": &options.BuildArgs, "labels": &options.Labels, "cachefrom": &options.CacheFrom,
		"ulimits": &options.Ulimits, "outputs": &options.Outputs,
	} {
		if err := build.DecodeParameter(r, key, into); err != nil {
			return nil, err
		}
	}
	remote := r.Query.Get("remote")
	if remote == "upload-request" || strings.HasPrefix(r.Query.Get("buildid"), "upload-request:") {
		return nil, build.Invalid("dockgate does not take a build context in a request of its own: send it with the build, or use buildx")
	}
	hosts, err := t.extraHosts(ctx, r.Query["extrahosts"])
	if err != nil {
		return nil, err
	}
	attrs := map[string]string{"image-resolve-mode": "default"}
	set := func(when bool, key, value string) {
		if when {
			attrs[key] = value
		}
	}
	renamed := map[string]string{"target": "target", "dockerfile": "filename", "platform": "platform", "shmsize": "shm-size"}
	for parameter, key := range renamed {
		value := r.Query.Get(parameter)
		set(value != "" && value != "." && value != "0", key, value)
	}
	mode := r.Query.Get("networkmode")
	set(mode != "" && mode != "default", "force-network-mode", mode)
	set(remote != "" && remote != "client-session", "context", remote)
	set(r.Bool("nocache"), "no-cache", "")
	set(r.Bool("pull"), "image-resolve-mode", "pull")
	set(hosts != "", "add-hosts", hosts)
	set(len(options.CacheFrom) > 0, "cache-from", strings.Join(options.CacheFrom, ","))
	set(len(options.Ulimits) > 0, "ulimit", joinUlimits(options.Ulimits))
	for key, value := range options.BuildArgs {
		if value != nil {
			attrs["build-arg:"+key] = *value
		}
	}
	for key, value := range options.Labels {
		attrs["label:"+key] = value
	}

	job := &control.SolveRequest{Ref: rand.Text(), Session: r.Query.Get("session"), Frontend: dockerfileFrontend, FrontendAttrs: attrs}
	if mode == "host" {
		job.Entitlements = []string{"network.host"}
	}
	if inline, _ := strconv.ParseBool(attrs["build-arg:BUILDKIT_INLINE_CACHE"]); inline {
		job.Cache = &control.CacheOptions{Exports: []*control.CacheOptionsEntry{{Type: "inline"}}}
	}
	if len(options.Outputs) == 0 {
		options.Outputs = []api.ImageBuildOutput{{Type: "moby"}}
	}
	for _, output := range options.Outputs {
		exporter := &control.Exporter{Type: output.Type, Attrs: map[string]string{}}
		maps.Copy(exporter.Attrs, output.Attrs)
		if tags := r.Query["t"]; len(tags) > 0 && (output.Type == "moby" || output.Type == "image") {
			exporter.Attrs["name"] = strings.Join(tags, ",")
		}
		if output.Type != "cacheonly" {
			job.Exporters = append(job.Exporters, exporter)
		}
	}
	return job, nil
}

func joinUlimits(limits []*units.Ulimit) string {
	var texts []string
	for _, limit := range limits {
		if limit != nil {
			texts = append(texts, limit.String())
		}
	}
	return strings.Join(texts, ",")
}

func (t *Tunnel) extraHosts(ctx context.Context, entries []string) (string, error) {
	var hosts []string
	for _, entry := range entries {
		host, address, _ := strings.Cut(entry, ":")
		if address == "host-gateway" {
			worker, err := t.worker(ctx)
			if err != nil {
				return "", err
			}
			address = worker.Labels["org.mobyproject.buildkit.worker.moby.host-gateway-ip"]
		}
		if host == "" || net.ParseIP(address) == nil {
			return "", build.Invalid("invalid host %s", build.Quote(entry))
		}
		hosts = append(hosts, host+"="+address)
	}
	return strings.Join(hosts, ","), nil
}

// upload makes the request's body the job's context. BuildKit takes an upload from a session, and a
// job has only one, which may be the client's. So a second job takes it from a session of the
// gateway's, and holds it until ctx ends: jobs that run at once share the steps that they have in common.
func (t *Tunnel) upload(ctx context.Context, body io.Reader, solve *control.SolveRequest) error {
	s, err := session.NewSession(ctx, "")
	if err != nil {
		return err
	}
	uploads := uploadprovider.New()
	address := uploads.Add(io.NopCloser(body))
	s.Allow(uploads)
	dial := func(ctx context.Context, protocol string, header map[string][]string) (net.Conn, error) {
		if err := ClaimSession(t.Requester, header); err != nil {
			return nil, err
		}
		return grpchijack.Dialer(t.control)(ctx, protocol, header)
	}
	go s.Run(ctx, dial) //nolint:errcheck // The job reports a session that is missing.
	solve.FrontendAttrs["context"] = address
	solve.Session = cmp.Or(solve.Session, s.ID())
	t.uploadSession = string(t.sessions) + s.ID()

	holder := t.startSideJob(ctx, t.uploadSession)
	source, _, _ := dockerui.DetectHTTPContext(address)
	steps, err := source.Marshal(ctx)
	if err == nil {
		fetch := &bridge.SolveRequest{Definition: steps.ToPB(), Evaluate: true, AllowResultReturn: true}
		_, err = holder.solveStep(holder.onBridge(ctx), fetch)
	}
	return err
}

// report runs the job, and writes its progress and result as the daemon does.
func (t *Tunnel) report(ctx context.Context, job *control.SolveRequest, quiet bool, out *progress.Output) error {
	ref := string(t.refs) + job.Ref
	watching, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(t.refusalOf(ref).happened, stop)
	updates, err := t.control.Status(watching, &control.StatusRequest{Ref: ref})
	if err != nil {
		return err
	}
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for update, err := updates.Recv(); err == nil; update, err = updates.Recv() {
			t.plainStatus(update)
			if data, err := proto.Marshal(update); err == nil && !quiet {
				out.Aux("moby.buildkit.trace", data)
			}
		}
	}()
	result, err := t.solve(ctx, job)
	<-watched
	if id := result.GetExporterResponse()[imageID]; id != "" && quiet {
		out.Print(id + "\n")
	} else if id != "" {
		out.Aux("moby.image.id", api.Result{ID: id})
	}
	return err
}
