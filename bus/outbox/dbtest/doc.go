// Package dbtest tests package outbox on real databases. It is a module of its own,
// so that Warren requires no driver. SQLite is always tested, and PostgreSQL and
// MariaDB when .ci/databases has started them.
package dbtest
