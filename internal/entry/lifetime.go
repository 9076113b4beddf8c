package entry

import "time"

// A Lifetime determines how long a value is stored, and how it is served as it ages.
type Lifetime struct {
	// TTL is how long the value is fresh. If it is not positive, the value is not stored.
	TTL time.Duration
	// Refresh is the fraction of TTL after which a read starts a refresh, or 0.
	Refresh float64
	// Stale is how long past TTL the value is served while a refresh runs.
	Stale time.Duration
	// OnError is how long past TTL the value is served if a load fails.
	OnError time.Duration
}

// SetLifetime sets the slot's deadlines for a lifetime that starts at now.
func (s *Slot) SetLifetime(lifetime Lifetime, now int64) {
	s.StoredAt = now
	s.Expires = After(now, lifetime.TTL)
	s.RefreshAt = s.Expires
	if lifetime.Refresh > 0 && lifetime.Refresh < 1 && s.Expires != NoDeadline {
		s.RefreshAt = After(now, time.Duration(float64(lifetime.TTL)*lifetime.Refresh))
	}
	s.ServeUntil, s.StaleIfErrorUntil = After(s.Expires, lifetime.Stale), After(s.Expires, lifetime.OnError)
}

// CapDeadlines lowers every deadline to at most end.
func (s *Slot) CapDeadlines(end int64) {
	s.RefreshAt, s.Expires = min(s.RefreshAt, end), min(s.Expires, end)
	s.ServeUntil, s.StaleIfErrorUntil = min(s.ServeUntil, end), min(s.StaleIfErrorUntil, end)
}

// FreshFor returns how long from now the slot needs no refresh, up to a day.
func (s *Slot) FreshFor(now int64) time.Duration {
	return time.Duration(min(s.RefreshAt-now, (24*time.Hour).Milliseconds())) * time.Millisecond
}
