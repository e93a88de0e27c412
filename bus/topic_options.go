package bus

import (
	"slices"

	"github.com/warren/warren/internal/match"
)

// TopicOptions are for the topics and methods that match a pattern.
type TopicOptions struct {
	// Pattern may also be just one name.
	Pattern string
	// Codec, if it is set, takes the place of the bus's.
	Codec Codec
	// The middleware runs inside the bus's.
	PublishMiddleware, HandleMiddleware []Middleware
}

// topicSettings are the options of the bus and of a topic together.
type topicSettings struct {
	pattern         string
	coder           *coder
	publish, handle []Middleware
	// compactLimit is the largest JSON that the compact form may stand for. It is 0
	// where events leave the process.
	compactLimit int
}

// topicTable ends with the settings for all other topics.
type topicTable []topicSettings

func newTopicTable(o *Options, compactLimit int) (table topicTable) {
	common := newCoder(o.Codec)
	for _, topic := range append(slices.Clip(o.Topics), TopicOptions{}) {
		s := topicSettings{
			pattern: topic.Pattern, coder: common, compactLimit: compactLimit,
			publish: slices.Concat(o.PublishMiddleware, topic.PublishMiddleware), handle: slices.Concat(o.HandleMiddleware, topic.HandleMiddleware),
		}
		if topic.Codec != nil {
			s.coder = newCoder(topic.Codec)
		}
		table = append(table, s)
	}
	return table
}

func (t topicTable) withoutCompactForm() topicTable {
	t = slices.Clone(t)
	for i := range t {
		t[i].compactLimit = 0
	}
	return t
}

func (t topicTable) forKey(key string) *topicSettings {
	i := 0
	for i < len(t)-1 && !match.Topic(t[i].pattern, key) {
		i++
	}
	return &t[i]
}

// coderFor returns what the subscription decodes a topic with.
func (s *Subscription) coderFor(topic *topicSettings) *coder {
	if s.coder != nil {
		return s.coder
	}
	return topic.coder
}

// middlewareFor returns all that goes round the subscription's attempts at a topic.
func (s *Subscription) middlewareFor(topic *topicSettings) []Middleware {
	if len(s.options.Middleware) == 0 {
		return topic.handle
	}
	return slices.Concat(topic.handle, s.options.Middleware)
}
