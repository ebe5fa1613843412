// Package wire is what both ends of a port forward agree on. It imports only the standard library,
// so a client on any system can use it.
//
// One request carries one TCP connection, or the datagrams of one UDP peer:
//
//	POST /containers/NAME/portforward?port=80/tcp
//	Connection: Upgrade
//	Upgrade: tcp
//
// The port is the container's own. The gateway answers 101 once it is connected, and otherwise with
// an error of the Engine API. After a 101, TCP is the bytes themselves, and a half-close in either
// direction is passed on. Each UDP datagram follows its length, in two bytes with the high one first.
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// PortParameter is the query parameter that holds the [Port].
const PortParameter = "port"

// The protocols that can be forwarded.
const (
	TCP = "tcp"
	UDP = "udp"
)

// MaxDatagram is the most that one datagram holds.
const MaxDatagram = math.MaxUint16

const lengthSize = 2

// Port is a port of a container.
type Port struct {
	Number   uint16
	Protocol string
}

// ParsePort reads "80/tcp" or "53/udp". A number alone is TCP, as in Docker.
func ParsePort(text string) (Port, error) {
	digits, protocol, named := strings.Cut(text, "/")
	if !named {
		protocol = TCP
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 || protocol != TCP && protocol != UDP {
		return Port{}, fmt.Errorf("%.32q is not a port such as 80/tcp or 53/udp", text)
	}
	return Port{Number: uint16(number), Protocol: protocol}, nil
}

// String spells the port as the Engine API does.
func (p Port) String() string { return strconv.Itoa(int(p.Number)) + "/" + p.Protocol }

// UpgradeHeader returns the header of the request, which is also that of the gateway's consent.
func UpgradeHeader() http.Header { return http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}} }

// Conn is a connection whose sending side can be closed on its own.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Refusal is the gateway's answer to a forward that it did not open.
type Refusal struct {
	Status  int    `json:"-"`
	Message string `json:"message"`
}

func (r *Refusal) Error() string { return r.Message }

// maxReply bounds what is read of a gateway's answer, which a client need not trust.
const maxReply = 64 << 10

// Open turns a connection to the gateway into one to a container's port. The caller sets any
// deadline, and closes the connection, after a failure too.
func Open(gateway Conn, container string, port Port) (Conn, error) {
	target := &url.URL{Path: "/containers/" + container + "/portforward", RawQuery: PortParameter + "=" + port.String()}
	return Upgrade(gateway, target, UpgradeHeader())
}

// Upgrade posts to one of the gateway's own streaming routes, and returns the stream behind its 101.
// Any other answer is a [*Refusal].
func Upgrade(gateway Conn, target *url.URL, header http.Header) (Conn, error) {
	request := &http.Request{Method: http.MethodPost, URL: target, Host: "docker", Header: header}
	if err := request.Write(gateway); err != nil {
		return nil, err
	}
	in := bufio.NewReader(io.LimitReader(gateway, maxReply))
	reply, err := http.ReadResponse(in, request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		refusal := &Refusal{Status: reply.StatusCode}
		if json.NewDecoder(reply.Body).Decode(refusal) != nil || refusal.Message == "" {
			refusal.Message = reply.Status
		}
		return nil, refusal
	}
	return forwarded{gateway, io.MultiReader(io.LimitReader(in, int64(in.Buffered())), gateway)}, nil
}

// forwarded reads first what came along with the gateway's answer.
type forwarded struct {
	Conn
	input io.Reader
}

func (f forwarded) Read(p []byte) (int, error) { return f.input.Read(p) }

// WriteDatagram sends one datagram, in one write.
func WriteDatagram(w io.Writer, datagram []byte) error {
	if len(datagram) > MaxDatagram {
		return fmt.Errorf("a datagram of %d bytes is too large", len(datagram))
	}
	frame := binary.BigEndian.AppendUint16(make([]byte, 0, lengthSize+len(datagram)), uint16(len(datagram)))
	_, err := w.Write(append(frame, datagram...))
	return err
}

// ReadDatagram returns the next datagram, which lies in buffer. The error is [io.EOF] only between two.
func ReadDatagram(r io.Reader, buffer *[MaxDatagram]byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buffer[:lengthSize]); err != nil {
		return nil, err
	}
	datagram := buffer[:binary.BigEndian.Uint16(buffer[:])]
	_, err := io.ReadFull(r, datagram)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, err
	}
	return datagram, nil
}
