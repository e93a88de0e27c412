"""A work queue, confirms, returns and an RPC with pika.

Usage: python3 pika_client.py URL
"""

import sys
import unittest

import pika

JOBS = 100
REPLY_TO = "amq.rabbitmq.reply-to"

check = unittest.TestCase()


def private_queue(channel, arguments=None):
    return channel.queue_declare("", exclusive=True, arguments=arguments).method.queue


def work_queue(connection):
    """Two workers share the jobs, and the first job is given back once."""
    publisher = connection.channel()
    publisher.confirm_delivery()
    queue = private_queue(publisher)
    done = []

    def work(channel, method, _properties, body):
        if int(body) == 0 and not method.redelivered:
            channel.basic_nack(method.delivery_tag)
        else:
            channel.basic_ack(method.delivery_tag)
            done.append((int(body), channel.channel_number))

    workers = [connection.channel(), connection.channel()]
    for worker in workers:
        worker.basic_qos(prefetch_count=1)
        worker.basic_consume(queue, work)
    for job in range(JOBS):
        publisher.basic_publish("", queue, str(job), pika.BasicProperties(delivery_mode=2))
    while len(done) < JOBS:
        connection.process_data_events(time_limit=None)
    check.assertCountEqual([job for job, _ in done], range(JOBS))
    check.assertEqual(len({worker for _, worker in done}), len(workers))
    for worker in workers:
        worker.close()
    check.assertEqual(publisher.queue_declare(queue, passive=True).method.message_count, 0)


def returns_and_nacks(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    with check.assertRaises(pika.exceptions.UnroutableError) as raised:
        channel.basic_publish("amq.direct", "nowhere", b"lost", mandatory=True)
    check.assertEqual([(m.method.reply_code, m.body) for m in raised.exception.messages], [(312, b"lost")])

    full = private_queue(channel, {"x-max-length": 0, "x-overflow": "reject-publish"})
    with check.assertRaises(pika.exceptions.NackError):
        channel.basic_publish("", full, b"too many")


def rpc(connection):
    def answer(channel, _method, properties, body):
        reply = pika.BasicProperties(correlation_id=properties.correlation_id)
        channel.basic_publish("", properties.reply_to, body.upper(), reply)

    server = connection.channel()
    queue = private_queue(server)
    server.basic_consume(queue, answer, auto_ack=True)

    replies = []
    client = connection.channel()
    client.basic_consume(REPLY_TO, lambda _c, _m, p, body: replies.append((p.correlation_id, body)), auto_ack=True)
    request = b"several frames " * 20000
    client.basic_publish("", queue, request, pika.BasicProperties(reply_to=REPLY_TO, correlation_id="call-1"))
    while not replies:
        connection.process_data_events(time_limit=None)
    check.assertTrue(replies == [("call-1", request.upper())], "the reply is not the request in upper case")


if __name__ == "__main__":
    with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as opened:
        for scenario in work_queue, returns_and_nacks, rpc:
            scenario(opened)
