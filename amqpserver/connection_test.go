package amqpserver_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// nested returns a table that holds tables to that depth.
func nested(depth int) long {
	var encoded []byte
	for ; depth > 0; depth-- {
		encoded = binary.BigEndian.AppendUint32(append(encoded, 0, 'F'), uint32(6*(depth-1)))
	}
	return long(encoded)
}

func withProperties(fields ...any) string {
	return beginPublish + encode(frame.TypeHeader, 1, append([]any{uint16(60), reserved, uint64(0)}, fields...)...)
}

type violation struct{ frames, want string }

const (
	frameError      = "501 FRAME_ERROR - "
	channelError    = "504 CHANNEL_ERROR - "
	unexpectedFrame = "505 UNEXPECTED_FRAME - "
	headersFlag     = uint16(1 << 13)
)

var violations = map[string]violation{
	"oversized frame":       {"\x03\x00\x01\xff\xff\xff\xff", frameError + "type 3, all octets = <<>>: {frame_too_large,4294967295,131064}"},
	"wrong end mark":        {"\x08\x00\x00\x00\x00\x00\x00\x00", frameError + "type 8, all octets = <<>>: {invalid_frame_end_marker,0}"},
	"unknown frame type":    {encode(9, 1, uint16(258)), frameError + "type 9, all octets = <<1,2>>: unknown_frame"},
	"heartbeat with a load": {encode(frame.TypeHeartbeat, 0, bits(1)), frameError + "type 8, all octets = <<1>>: unknown_frame"},
	"unknown method":        {method(1, 60<<16|1), frameError + "unknown method {60,1}"},
	"short method":          {method(1, frame.BasicAck, uint32(1)), frameError + "the payload is cut short"},
	"long method":           {method(1, frame.QueuePurge, reserved, "q", bits(0), bits(0)), frameError + "the payload has bytes after its last field"},
	"lying table length":    {method(1, frame.QueueDeclare, reserved, "n", bits(0), uint32(1<<32-1)), frameError + "the payload is cut short"},
	"deep table": {
		method(1, frame.QueueDeclare, reserved, "n", bits(0), nested(20000)),
		frameError + "invalid table: nested more than 64 deep, or contains itself",
	},
	"short content header": {withProperties(), frameError + "the content header is cut short"},
	"body past its size":   {beginPublish + header(1, 1) + bodyFrame(1, "ab"), frameError + "the body is longer than the 1 bytes that its header announced"},

	"heartbeat on a channel": {encode(frame.TypeHeartbeat, 1), unexpectedFrame + "type 8, all octets = <<>>"},
	"content on channel 0":   {bodyFrame(0, "ab"), unexpectedFrame + `type 3, all octets = <<"ab">>`},
	"content on no channel":  {header(2, 1), unexpectedFrame + "expected method frame, got non method frame instead"},
	"content with no method": {header(1, 1), unexpectedFrame + "expected method frame, got non method frame instead"},
	"no header":              {beginPublish + get, unexpectedFrame + "expected content header for class 60, got non content header frame instead"},
	"body short of its size": {beginPublish + header(1, 2) + bodyFrame(1, "a") + get, unexpectedFrame + "expected content body, got non content body frame instead"},
	"header of another class": {
		beginPublish + encode(frame.TypeHeader, 1, uint16(50), reserved, uint64(0), uint16(0)),
		unexpectedFrame + "expected content header for class 60, got one for class 50 instead",
	},

	"channel not open":     {method(2, frame.TxSelect), channelError + "expected 'channel.open'"},
	"channel opened twice": {openChannel(1), channelError + "second 'channel.open' seen"},
	"second handshake":     {method(0, frame.ConnectionOpen, "/", "", bits(0)), channelError + "unexpected method in connection state running"},
	"a server's method":    {method(1, frame.TxSelectOK), "503 COMMAND_INVALID - unimplemented method"},
	"immediate":            {publish("q", bits(2), "x"), "540 NOT_IMPLEMENTED - immediate=true"},
	"flow off":             {method(1, frame.ChannelFlow, bits(0)), "540 NOT_IMPLEMENTED - active=false"},
}

func TestAViolationEndsOnlyItsOwnConnection(t *testing.T) {
	each(t, violations, func(r *rig, v violation) {
		bystander, p := r.open(), r.holding()
		p.send(v.frames)
		p.hear("connection.close " + v.want)
		r.requireRequeued()
		p.send(publish("q", optional, "too late"))
		p.hearAfter(3*time.Second, hangUp)
		assert.Contains(r, r.logged(), "connection error")

		bystander.consume()
		bystander.send(publish("q", optional, "fine"))
		assert.Equal(r, "fine", bystander.delivery())
	})
}

func TestMalformedPropertiesReachNoQueue(t *testing.T) {
	each(t, map[string]string{
		"flag with no value": withProperties(uint16(1 << 15)),
		"lying length":       withProperties(headersFlag, uint32(1<<32-1)),
		"deep headers":       withProperties(headersFlag, nested(20000)),
	}, func(r *rig, frames string) {
		p := r.holding()
		p.send(frames)
		assert.Regexp(r, `^(connection|channel)\.close `, p.next().String())
		r.requireRequeued()
		assert.Zero(r, r.queue.Stats().Ready)
	})
}

func TestALostPeersMessagesComeBack(t *testing.T) {
	each(t, map[string]string{
		"between frames": heartbeat, "in a frame": get[:9], "in a message": beginPublish + header(1, 2) + bodyFrame(1, "a"),
	}, func(r *rig, last string) {
		p := r.holding()
		p.send(last)
		require.NoError(r, p.socket.Close())
		r.requireRequeued()
		assert.Zero(r, r.queue.Stats().Ready)
		assert.Empty(r, r.broker.Connections())
		assert.Empty(r, r.logged())
	})
}

func TestAClientThatClosesIsAnsweredOnceAndGivenTimeToGo(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.holding()
		p.call(strings.Repeat(closeConnection, 1000), frame.ConnectionCloseOK)
		r.requireRequeued()
		p.hearAfter(3*time.Second, hangUp)
		assert.Empty(r, r.logged())
	})
}

func TestClosesMayCross(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		r.broker.Connections()[0].Kick("go away")
		p.hear("connection.close 320 CONNECTION_FORCED - go away")
		p.call(closeConnection, frame.ConnectionCloseOK)
		p.send(method(0, frame.ConnectionCloseOK))
		p.hearAfter(0, hangUp)
	})
}

func TestARestartClosesConnectionsAndTheServerGoesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.holding()
		require.NoError(r, r.broker.Restart())
		p.hear(shutdown)
		p = r.open()
		p.consume()
		assert.Equal(r, "held", p.delivery())
	})
}

func TestASecretCanBeUpdated(t *testing.T) {
	bubble(t, func(r *rig) {
		r.open().call(method(0, frame.ConnectionUpdateSecret, long("new"), "why"), frame.ConnectionUpdateSecretOK)
	})
}

func TestABlockedPublisherIsToldAndItsConfirmsWait(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.dial()
		p.heartbeat = 1
		p.open().call(selectConfirms, frame.ConfirmSelectOK)
		p.consume()
		unblock := r.broker.Faults().Block("low on disk")
		assert.Equal(r, "low on disk", p.call(publish("q", optional, "waits"), frame.ConnectionBlocked).Short())

		// Its own heartbeats are not read meanwhile, so their lack must not count.
		for start := time.Now(); time.Since(start) < time.Minute; {
			require.Equal(r, frame.TypeHeartbeat, p.next().kind)
		}
		unblock()
		p.expect(frame.ConnectionUnblocked)
		assert.Equal(r, "waits", p.delivery())
		assert.Equal(r, uint64(1), p.expect(frame.BasicAck).Uint64())
	})
}

func TestABlockedConnectionStillConsumes(t *testing.T) {
	bubble(t, func(r *rig) {
		holder, p := r.holding(), r.dial()
		p.capabilities = nil // so it hears nothing of the block
		p.open().consume()
		r.broker.Faults().Block("test")
		p.push(publish("q", optional, "waits"))
		require.NoError(r, holder.socket.Close())
		assert.Equal(r, "held", p.delivery())
	})
}

func TestABlockedPeersMessagesComeBackWhenItIsLost(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.holding()
		r.broker.Faults().Block("test")
		p.call(publish("q", optional, "waits"), frame.ConnectionBlocked)
		require.NoError(r, p.socket.Close())
		time.Sleep(time.Second)
		r.requireRequeued()
		assert.Empty(r, r.broker.Connections())
	})
}

// frames rebuilds frames from a type, a channel, a one-byte size and a payload
// each, so that most changes by the fuzzer get past the framing.
func frames(script []byte) (all string) {
	for len(script) >= 3 {
		end := min(3+int(script[2]), len(script))
		all += encode(frame.Type(script[0]), uint16(script[1]), raw(script[3:end]))
		script = script[end:]
	}
	return all
}

// script undoes frames, for those that are small enough.
func script(all string) (encoded []byte) {
	r := frame.Reader{Source: strings.NewReader(all), MaxPayload: 255}
	for f, err := r.Next(); err == nil; f, err = r.Next() {
		encoded = append(append(encoded, byte(f.Type), byte(f.Channel), byte(len(f.Payload))), f.Payload...)
	}
	return encoded
}

// Whatever a peer sends, it gets whole frames back, and leaves nothing held.
func FuzzConnection(f *testing.F) {
	for _, v := range violations {
		f.Add(true, script(v.frames))
	}
	ack := method(1, frame.BasicAck, uint64(1), bits(1))
	for _, session := range []string{
		selectConfirms + publish("q", optional, "a") + publish("none", mandatory, "b") + get + ack + closeChannel + closeConnection,
		method(1, frame.TxSelect) + publish("q", optional, "a") + ack + method(1, frame.TxRollback) + method(1, frame.TxCommit),
		method(1, frame.BasicQos, uint32(0), uint16(1), bits(1)) + method(1, frame.BasicRecover, bits(1)) + method(1, frame.BasicNack, uint64(2), bits(2)),
		withProperties(headersFlag, warren.Table{"CC": []any{"q"}, "n": 1}) + ack + ack + method(1, frame.ChannelCloseOK) + openChannel(1),
		method(1, frame.QueueDeclare, reserved, "", bits(4), warren.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"}) +
			method(1, frame.QueueBind, reserved, "", "amq.fanout", "", bits(0), noArgs),
		withoutWaiting,
	} {
		f.Add(true, script(session))
	}
	f.Add(false, script(method(0, frame.ConnectionStartOK, noArgs, "PLAIN", long("\x00guest\x00guest"), "en_US")+
		method(0, frame.ConnectionTuneOK, uint16(1), uint32(8192), uint16(1))+method(0, frame.ConnectionOpen, "/", "", bits(0))+openChannel(1)+get))

	f.Fuzz(func(t *testing.T, opened bool, script []byte) {
		bubble(t, func(r *rig) {
			var p *peer
			if opened {
				p = r.holding()
			} else {
				p = r.dial()
				p.call(frame.ProtocolHeader, frame.ConnectionStart)
			}
			p.push(frames(script))
			defer time.AfterFunc(time.Millisecond, func() { p.socket.Close() }).Stop()
			for {
				answer, err := p.frames.Next()
				if err != nil {
					require.NotErrorAs(r, err, new(frame.Error))
					break
				}
				a := answer.Arguments()
				require.True(r, answer.Type != frame.TypeMethod || frame.Method(a.Uint32()).Known())
			}
			synctest.Wait()
			require.Empty(r, r.broker.Connections())
			require.Zero(r, r.queue.Stats().Unacked)
			require.Zero(r, r.queue.Stats().Consumers)
		})
	})
}
