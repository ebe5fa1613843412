package buildkit

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// call is one gRPC call from a client.
type call struct {
	grpc.ServerStream
	method string
	// ctx carries the metadata that the daemon is sent: none of the client's but its trace.
	ctx     context.Context
	sending sync.Mutex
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
func serve(conn net.Conn, handle func(*call) error, options ...grpc.ServerOption) {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxConcurrentStreams(maxCalls), grpc.MaxHeaderListSize(64 << 10), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(4 * window),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			c := &call{ServerStream: stream, ctx: stream.Context()}
			c.method, _ = grpc.MethodFromServerStream(stream)
			if trace := c.header("traceparent"); trace != "" {
				c.ctx = metadata.AppendToOutgoingContext(c.ctx, "traceparent", trace)
			}
			return handle(c)
		}),
	}, options...)...)
	defer server.Stop()
	_ = server.Serve(newListener(conn)) // reports only that the connection has ended
}

// connect is the client's end of serve.
func connect(conn net.Conn, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	once := newListener(conn)
	return grpc.NewClient("passthrough:///docker", append(options,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return once.Accept() }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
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
	if err := c.RecvMsg(in); err != nil {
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
	if err := c.RecvMsg(in); err != nil {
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
			if in := new(opaque); c.RecvMsg(in) != nil || up.SendMsg(in) != nil {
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
			err = c.SendMsg(out)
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
