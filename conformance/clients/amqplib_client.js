// A work queue, confirms, returns and an RPC with amqplib.
// Usage: node amqplib_client.js URL
'use strict';

const assert = require('node:assert/strict');
const { once } = require('node:events');
const amqp = require('amqplib');

const JOBS = 100;
const REPLY_TO = 'amq.rabbitmq.reply-to';

async function privateQueue(channel, options = {}) {
  return (await channel.assertQueue('', { exclusive: true, ...options })).queue;
}

// Two workers share the jobs, and the first job is given back once.
async function workQueue(connection) {
  const publisher = await connection.createConfirmChannel();
  const queue = await privateQueue(publisher);
  const workers = [await connection.createChannel(), await connection.createChannel()];
  const done = [];
  let finish;
  const finished = new Promise((resolve) => { finish = resolve; });
  for (const worker of workers) {
    await worker.prefetch(1);
    await worker.consume(queue, (message) => {
      const job = Number(message.content);
      if (job === 0 && !message.fields.redelivered) return worker.nack(message);
      worker.ack(message);
      if (done.push({ job, worker }) === JOBS) finish();
    });
  }
  const jobs = Array.from({ length: JOBS }, (_, job) => job);
  for (const job of jobs) publisher.sendToQueue(queue, Buffer.from(String(job)), { persistent: true });
  await publisher.waitForConfirms();
  await finished;
  assert.deepEqual(done.map(({ job }) => job).sort((a, b) => a - b), jobs);
  assert.equal(new Set(done.map(({ worker }) => worker)).size, workers.length);
  for (const worker of workers) await worker.close();
  assert.equal((await publisher.checkQueue(queue)).messageCount, 0);
}

async function returnsAndNacks(connection) {
  const channel = await connection.createConfirmChannel();
  const returned = once(channel, 'return');
  channel.publish('amq.direct', 'nowhere', Buffer.from('lost'), { mandatory: true });
  const [message] = await returned;
  assert.equal(message.fields.replyCode, 312);
  assert.equal(String(message.content), 'lost');
  await channel.waitForConfirms();

  const full = await privateQueue(channel, { arguments: { 'x-max-length': 0, 'x-overflow': 'reject-publish' } });
  channel.sendToQueue(full, Buffer.from('too many'));
  await assert.rejects(channel.waitForConfirms(), /nacked/);
}

async function rpc(connection) {
  const server = await connection.createChannel();
  const queue = await privateQueue(server);
  await server.consume(queue, ({ content, properties: { replyTo, correlationId } }) => {
    server.sendToQueue(replyTo, Buffer.from(String(content).toUpperCase()), { correlationId });
  }, { noAck: true });

  const client = await connection.createChannel();
  await client.consume(REPLY_TO, (message) => client.emit('reply', message), { noAck: true });
  const request = 'several frames '.repeat(20000);
  client.sendToQueue(queue, Buffer.from(request), { replyTo: REPLY_TO, correlationId: 'call-1' });
  const [reply] = await once(client, 'reply');
  assert.equal(reply.properties.correlationId, 'call-1');
  assert.ok(String(reply.content) === request.toUpperCase(), 'the reply is not the request in upper case');
}

async function main(url) {
  assert.ok(url, 'usage: node amqplib_client.js URL');
  process.exitCode = 1; // Node also exits when a promise can no longer settle.
  const connection = await amqp.connect(url);
  for (const scenario of [workQueue, returnsAndNacks, rpc]) await scenario(connection);
  await connection.close();
  process.exitCode = 0;
}

main(process.argv[2]);
