package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"regexp"
	"time"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

type Order struct{ ID, Item, Email string }

type Invoice struct {
	Order Order
	Cents int
}

type Payment struct{ Order string }

type Mail struct{ To, Text string }

var (
	OrderPlaced    = bus.Topic[Order]("order.placed")
	StockReserved  = bus.Topic[Invoice]("stock.reserved")
	InvoiceOverdue = bus.Topic[Invoice]("invoice.overdue")
	DayEnded       = bus.Topic[time.Time]("day.ended")
	MailWritten    = bus.Topic[Mail]("mail.written")
)

const tables = `
	CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, cents INTEGER, units INTEGER);
	CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY);
	CREATE TABLE IF NOT EXISTS invoices (id TEXT PRIMARY KEY, email TEXT, cents INTEGER, paid INTEGER DEFAULT 0);
	INSERT OR IGNORE INTO stock VALUES ('lamp', 2500, 3), ('desk', 19900, 1)`

type shop struct {
	db     *sql.DB
	box    *outbox.Outbox
	mailer *log.Logger // stands for a mail server
}

func openShop(ctx context.Context, db *sql.DB, events *bus.Bus, options *outbox.Options, mailer *log.Logger) (*shop, error) {
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return nil, err
	}
	box, err := outbox.Open(ctx, db, outbox.SQLite, events, options)
	if err != nil {
		return nil, err
	}
	s := &shop{db, box, mailer}
	_, stock := OrderPlaced.Subscribe(events, "stock", outbox.Once(box, s.reserve), nil)
	_, billing := events.Subscribe("billing", nil,
		StockReserved.Handler(outbox.Once(box, s.bill)),
		InvoiceOverdue.Handler(outbox.Once(box, s.remind)),
		DayEnded.Handler(outbox.Once(box, s.report)))
	_, mail := MailWritten.Subscribe(events, "mail", s.send, nil)
	nightly := outbox.Repeat(ctx, box, DayEnded, outbox.Every(24*time.Hour), func(due time.Time) time.Time { return due.UTC() })
	if err := errors.Join(stock, billing, mail, nightly); err != nil {
		return nil, err
	}
	box.Start()
	return s, nil
}

var orderID = regexp.MustCompile(`^[\w-]{1,40}$`)

func (s *shop) place(ctx context.Context, tx *sql.Tx, o Order) error {
	if !orderID.MatchString(o.ID) {
		return refusal("an order's id has 1 to 40 letters, digits and dashes")
	}
	err := tx.QueryRowContext(ctx, `INSERT OR IGNORE INTO orders VALUES (?) RETURNING id`, o.ID).Scan(&o.ID)
	if errors.Is(err, sql.ErrNoRows) {
		return refusal("there is an order with that id already")
	} else if err != nil {
		return err
	}
	return outbox.Publish(ctx, s.box, tx, OrderPlaced, o)
}

func (s *shop) reserve(ctx context.Context, tx *sql.Tx, o Order) error {
	var cents int
	err := tx.QueryRowContext(ctx, `UPDATE stock SET units = units - 1 WHERE item = ? AND units > 0 RETURNING cents`, o.Item).Scan(&cents)
	if errors.Is(err, sql.ErrNoRows) {
		return s.write(ctx, tx, o.Email, "order %s: we have no %q", o.ID, o.Item)
	} else if err != nil {
		return err
	}
	return outbox.Publish(ctx, s.box, tx, StockReserved, Invoice{o, cents})
}

func (s *shop) bill(ctx context.Context, tx *sql.Tx, i Invoice) error {
	if _, err := tx.ExecContext(ctx, `INSERT INTO invoices (id, email, cents) VALUES (?, ?, ?)`, i.Order.ID, i.Order.Email, i.Cents); err != nil {
		return err
	}
	if err := outbox.Schedule(ctx, s.box, tx, InvoiceOverdue, i.Order.ID, time.Now().Add(24*time.Hour), i); err != nil {
		return err
	}
	return s.write(ctx, tx, i.Order.Email, "order %s: please pay %d cents", i.Order.ID, i.Cents)
}

func (s *shop) pay(ctx context.Context, tx *sql.Tx, p Payment) error {
	var email string
	err := tx.QueryRowContext(ctx, `UPDATE invoices SET paid = 1 WHERE id = ? AND NOT paid RETURNING email`, p.Order).Scan(&email)
	if errors.Is(err, sql.ErrNoRows) {
		return refusal("that order has no open invoice")
	} else if err != nil {
		return err
	}
	if _, err := outbox.Cancel(ctx, s.box, tx, InvoiceOverdue, p.Order); err != nil {
		return err
	}
	return s.write(ctx, tx, email, "order %s: thank you", p.Order)
}

func (s *shop) remind(ctx context.Context, tx *sql.Tx, i Invoice) error {
	return s.write(ctx, tx, i.Order.Email, "order %s: %d cents are overdue", i.Order.ID, i.Cents)
}

func (s *shop) report(ctx context.Context, tx *sql.Tx, end time.Time) error {
	var paid, open int
	if err := tx.QueryRowContext(ctx, `SELECT COALESCE(SUM(cents * paid), 0), COALESCE(SUM(cents * (1 - paid)), 0) FROM invoices`).Scan(&paid, &open); err != nil {
		return err
	}
	return s.write(ctx, tx, "owner@example.com", "by %s: %d cents paid, %d open", end.Format(time.DateOnly), paid, open)
}

func (s *shop) write(ctx context.Context, tx *sql.Tx, to, format string, args ...any) error {
	return outbox.Publish(ctx, s.box, tx, MailWritten, Mail{to, fmt.Sprintf(format, args...)})
}

// send has its effect outside the database, so after a crash it may repeat a mail.
func (s *shop) send(_ context.Context, m Mail) error {
	s.mailer.Printf("to %q: %s", m.To, m.Text)
	return nil
}
