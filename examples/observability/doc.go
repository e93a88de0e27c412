// Package observability connects Warren to Prometheus's client library and to
// OpenTelemetry. It is a module of its own, so that Warren requires neither. Copy
// the part that you need.
package observability
