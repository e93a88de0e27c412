package message_test

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// samples have every combination of parts, with bodies on both sides of the size at
// which Pack changes its method.
func samples() (all []message.Contents) {
	for _, size := range []int{0, 1, 700, 1024, 70_000} {
		for parts := range 1 << 4 {
			c := message.Contents{Body: strings.Repeat("b", size), Priority: uint8(17 * parts)}
			if parts&1 != 0 {
				c.Key, c.Flags = strings.Repeat("k", 255), message.Persistent
			}
			if parts&2 != 0 {
				c.Exchange, c.Flags = "exchange", c.Flags|message.Died
			}
			if parts&4 != 0 {
				c.OtherKeys, c.Flags = field.Texts([]string{"cc", "bcc"}), c.Flags|message.HasOtherKeys
			}
			if parts&8 != 0 {
				c.Properties, c.Flags = property.List("").With(property.Expiration, "60"), c.Flags|message.Expires
			}
			all = append(all, c)
		}
	}
	return all
}

func TestPackingKeepsEveryPart(t *testing.T) {
	for _, c := range samples() {
		p := c.Pack()
		require.Equal(t, c, p.Unpack())
		require.Equal(t, [3]int{c.Size(), len(c.Body), int(c.Priority)}, [3]int{p.Size(), p.BodySize(), int(p.Priority())})
		require.Zero(t, p.Block())
		require.Same(t, p, p.Detached())
	}
	assert.Zero(t, message.Empty.Unpack())
}

func TestPackingCopiesThePublishersBuffer(t *testing.T) {
	for _, size := range []int{1, 2000} {
		buffer := make([]byte, size)
		p := (&message.Contents{Body: message.View(buffer)}).Pack()
		buffer[0] = 1
		assert.Zero(t, p.Body()[0])
	}
}

func TestTheFlagForOtherKeysFollowsTheKeys(t *testing.T) {
	assert.False(t, (&message.Contents{Flags: message.HasOtherKeys}).Pack().Has(message.HasOtherKeys))
	assert.True(t, (&message.Contents{OtherKeys: field.Texts(nil)}).Pack().Has(message.HasOtherKeys))
}

func TestAnEmbeddedMessageKnowsItsBlockAndCanLeaveIt(t *testing.T) {
	const margin = "untouched..." // a multiple of 4
	for _, c := range samples() {
		block := []byte(margin + strings.Repeat("?", c.Size()) + margin)

		p := c.PackInto(block, len(margin))

		require.Equal(t, c, p.Unpack())
		require.Same(t, p, message.At(block, len(margin)))
		require.Equal(t, unsafe.Pointer(&block[0]), p.Block())
		require.Equal(t, margin+margin, string(block[:len(margin)])+string(block[len(margin)+c.Size():]))
		detached := p.Detached()
		clear(block)
		require.Equal(t, c, detached.Unpack())
		require.Zero(t, detached.Block())
	}
}

func TestReferencesAreCountedFromZero(t *testing.T) {
	p := new(message.Contents).Pack()
	assert.EqualValues(t, 2, p.AddReferences(2))
	assert.Zero(t, p.Block())
	assert.Zero(t, p.AddReferences(-2))
}

func stored(c message.Contents) []byte {
	head, tail := c.Pack().Marshal(nil)
	return append(head, tail...)
}

func TestAStoredMessageComesBackAsItWas(t *testing.T) {
	for _, c := range samples() {
		back, ok := message.Unmarshal(message.Split(stored(c)))
		require.True(t, ok)
		require.Equal(t, c, back.Pack().Unpack())
	}
}

func TestTheStoredFormStaysAsItIs(t *testing.T) {
	c := message.Contents{
		Body: "body", Key: "k", Exchange: "ex", OtherKeys: field.Texts([]string{"c"}), Priority: 200,
		Properties: property.List("").With(property.Expiration, "9"), Flags: message.Persistent | message.Expires | message.Died,
	}
	assert.Equal(t, "\x0f\xc8\x01\x04\x01\x02\x0b"+"bodykex"+"A\x00\x00\x00\x06S\x00\x00\x00\x01c"+"\x01\x00\x019", string(stored(c)))
}

func TestAMalformedStoredFormIsRefused(t *testing.T) {
	whole := stored(message.Contents{Body: "body", Key: "k", Exchange: "ex", OtherKeys: field.Texts([]string{"c"})})
	forms := []string{
		"\x00\x00\x00\x80\x02\x00\x00" + strings.Repeat("k", 256),
		"\x00\x00\x00\x00\x80\x02\x00" + strings.Repeat("x", 256),
		"\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00\x00\x00", // the largest size
		"\x00\x00\x00\x00\x00\x00" + "\x01\x00\x09short",               // an expiration that is cut off
	}
	for size := range whole {
		forms = append(forms, string(whole[:size]))
	}
	for _, form := range forms {
		_, ok := message.Unmarshal(message.Split([]byte(form)))
		assert.False(t, ok, "%q", form)
	}
}
