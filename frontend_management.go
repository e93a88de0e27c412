package warren

import "github.com/warren/warren/internal/private"

func init() {
	private.RegisteredManagement = private.Management[Broker, VirtualHost, ConnectOptions, Observer]{
		Admits: func(v *VirtualHost, user string) bool { return v.grantOf(user) != nil },
		CheckRead: func(v *VirtualHost, user, queue string) error {
			return v.grantOf(user).check(user, read, v.queueNamed(queue))
		},
		CheckPublish: func(v *VirtualHost, user, exchange string) error {
			return v.grantOf(user).check(user, write, v.exchangeNamed(exchange))
		},
		IgnoreLimits: func(o *ConnectOptions) { o.ignoreLimits = true },
		Release:      func(v *VirtualHost) string { return v.broker.release.Name },
		Traffic:      (*Broker).traffic,
		OnNextMessage: func(b *Broker, f func()) (*Observer, error) {
			return b.observe(ObserveOptions{Kinds: ^EventTopology, Buffer: 1}, &Observer{onFull: f})
		},
	}
}
