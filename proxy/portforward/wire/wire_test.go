package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestParsePort(t *testing.T) {
	for text, want := range map[string]string{
		"80": "80/tcp", "80/tcp": "80/tcp", "65535/udp": "65535/udp", "080/tcp": "80/tcp",
		"": "", "0": "", "65536": "", "-1": "", "+80": "", "80/": "", "80/sctp": "", "80-81/tcp": "", "127.0.0.1:80": "",
	} {
		port, err := ParsePort(text)
		if (err == nil) != (want != "") || err == nil && port.String() != want {
			t.Errorf("%q: got %v, %v", text, port, err)
		}
	}
}

func TestDatagramsKeepTheirBounds(t *testing.T) {
	var stream bytes.Buffer
	datagrams := [][]byte{[]byte("one"), {}, bytes.Repeat([]byte{7}, MaxDatagram)}
	for _, datagram := range datagrams {
		if err := WriteDatagram(&stream, datagram); err != nil {
			t.Fatal(err)
		}
	}
	if WriteDatagram(&stream, make([]byte, MaxDatagram+1)) == nil {
		t.Error("a datagram that is too large was written")
	}
	buffer := new([MaxDatagram]byte)
	for _, want := range datagrams {
		if got, err := ReadDatagram(&stream, buffer); err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %d bytes for %d: %v", len(got), len(want), err)
		}
	}
	for rest, want := range map[string]error{"": io.EOF, "\x00": io.ErrUnexpectedEOF, "\x00\x05": io.ErrUnexpectedEOF} {
		if _, err := ReadDatagram(bytes.NewBufferString(rest), buffer); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", rest, err, want)
		}
	}
}
