package buildkit

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"dockgate/internal/budget"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// call is one gRPC call from a client.
type call struct {
	grpc.ServerStream
	method string
	// ctx carries the metadata that the daemon is sent: none of the client's but its trace.
	ctx     context.Context
	meter   *meter
	sending sync.Mutex
}

// receive reads the client's next message. The caller calls release as for [meter.decode].
func (c *call) receive(into proto.Message) (release func(), err error) {
	var raw opaque
	if err := c.RecvMsg(&raw); err != nil {
		return func() {}, err
	}
	return c.meter.decode(c.ctx, raw.ProtoReflect().GetUnknown(), into)
}

// SendMsg may be called from several goroutines.
func (c *call) SendMsg(message any) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.ServerStream.SendMsg(message)
}

// header is the client's first value for a key of the metadata.
func (c *call) header(key string) string {
	return append(metadata.ValueFromIncomingContext(c.Context(), key), "")[0]
}

// serve handles the calls on one connection, and returns when it and they have ended.
func serve(conn net.Conn, m *meter, handle func(*call) error, options ...grpc.ServerOption) {
	var open atomic.Int64
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxConcurrentStreams(maxCalls), grpc.MaxHeaderListSize(maxHeader),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(4 * window),
		grpc.WaitForHandlers(true), grpc.StatsHandler(m),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			c := &call{ServerStream: stream, meter: m, ctx: budget.NewContext(stream.Context(), budget.FromContext(m.ctx))}
			defer open.Add(-1)
			if open.Add(1) > freeCalls { // a call that waited would hold its memory meanwhile
				reserved, err := budget.Reserve(withoutWaiting(c.ctx), budget.Memory, callCost, "a call of a build")
				if err != nil {
					return status.Error(codes.ResourceExhausted, "your builds have too many calls open for your share of memory")
				}
				defer reserved.Release()
			}
			c.method, _ = grpc.MethodFromServerStream(stream)
			if trace := c.header("traceparent"); trace != "" {
				c.ctx = metadata.AppendToOutgoingContext(c.ctx, "traceparent", trace)
			}
			return handle(c)
		}),
	}, options...)...)
	defer server.Stop()
	_ = server.Serve(newListener(m.server(conn))) // reports only that the connection has ended
}

// connect is the client's end of serve.
func connect(conn net.Conn, m *meter, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	once := newListener(m.client(conn))
	return grpc.NewClient("passthrough:///docker", append(options,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return once.Accept() }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0), grpc.WithStatsHandler(m),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(4*window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))...)
}

// listener hands out one connection, and ends when that is closed.
type listener struct {
	net.Conn
	next chan net.Conn
	end  func()
}

func newListener(conn net.Conn) *listener {
	l := &listener{Conn: conn, next: make(chan net.Conn, 1)}
	l.end = sync.OnceFunc(func() { close(l.next) })
	l.next <- l
	return l
}

func (l *listener) Addr() net.Addr { return l.LocalAddr() }

func (l *listener) Accept() (net.Conn, error) {
	if conn, ok := <-l.next; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.end()
	return l.Conn.Close()
}

// opaque is any message, kept as it came.
type opaque = emptypb.Empty

// unary serves a call with one request and one reply.
func unary[In, Out any](c *call, handle func(context.Context, *In) (*Out, error)) error {
	in := new(In)
	release, err := c.receive(any(in).(proto.Message))
	defer release()
	if err != nil {
		return err
	}
	out, err := handle(c.ctx, in)
	if err != nil {
		return err
	}
	return c.SendMsg(out)
}

// relay forwards a call with one request, if admit lets it pass, and the replies that keep wants.
// Both may change their message.
func relay[In, Out any](t *Tunnel, c *call, admit func(*In) error, keep func(*Out) bool) error {
	in := new(In)
	release, err := c.receive(any(in).(proto.Message))
	defer release()
	if err != nil {
		return err
	}
	if err := admit(in); err != nil {
		return err
	}
	up, err := t.daemon.NewStream(c.ctx, &grpc.StreamDesc{ServerStreams: true}, c.method)
	if err != nil {
		return err
	}
	_ = up.SendMsg(in) // the reading reports a failure
	return copyReplies(c, up, keep)
}

func all[Out any](*Out) bool { return true }

// pass forwards a call as it is, with any number of messages each way.
func pass(to *grpc.ClientConn, c *call) error {
	up, err := to.NewStream(c.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, c.method)
	if err != nil {
		return err
	}
	go func() {
		for {
			in := new(opaque)
			if c.RecvMsg(in) != nil || c.meter.send(up, in) != nil {
				_ = up.CloseSend() // never fails
				return
			}
		}
	}()
	return copyReplies(c, up, all[opaque])
}

func copyReplies[Out any](c *call, up grpc.ClientStream, keep func(*Out) bool) error {
	if header, _ := up.Header(); header != nil { // else the reading reports why not
		if err := c.SendHeader(header); err != nil {
			return err
		}
	}
	for {
		out := new(Out)
		err := up.RecvMsg(out)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && keep(out) {
			err = c.meter.send(c, any(out).(proto.Message))
		}
		if err != nil {
			return err
		}
	}
}

// requireKnown guards against what a newer BuildKit reads in a message and the gateway does not.
func (t *Tunnel) requireKnown(ctx context.Context, message proto.Message) error {
	data, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	known := message.ProtoReflect().New().Interface()
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, known); err != nil || proto.Size(known) == len(data) {
		return err
	}
	return t.Unchecked(ctx, "a field of "+string(proto.MessageName(message))+" that dockgate does not know")
}
