import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Return;
import com.rabbitmq.client.RpcClient;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A work queue, confirms, returns and an RPC with RabbitMQ's Java client.
 *
 * <p>Usage: java -cp amqp-client.jar:slf4j-api.jar JavaClient.java URL
 */
public class JavaClient {
  static final int JOBS = 100;
  static final int PATIENCE = 30_000; // milliseconds

  record Done(int job, Channel worker) {}

  public static void main(String[] args) throws Exception {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(args[0]);
    if (factory.getVirtualHost().isEmpty()) { // which is how this client reads a URL that ends in "/"
      factory.setVirtualHost("/");
    }
    factory.setAutomaticRecoveryEnabled(false);
    try (Connection connection = factory.newConnection()) {
      workQueue(connection);
      returnsAndNacks(connection);
      rpc(connection);
    }
  }

  static void check(boolean holds, String claim) {
    if (!holds) {
      throw new AssertionError("expected that " + claim);
    }
  }

  /** Two workers share the jobs, and the first job is given back once. */
  static void workQueue(Connection connection) throws Exception {
    Channel publisher = connection.createChannel();
    publisher.confirmSelect();
    String queue = publisher.queueDeclare("", false, true, false, null).getQueue();
    BlockingQueue<Done> done = new LinkedBlockingQueue<>();
    List<Channel> workers = List.of(connection.createChannel(), connection.createChannel());
    for (Channel worker : workers) {
      worker.basicQos(1);
      worker.basicConsume(queue, false, (tag, delivery) -> {
        int job = Integer.parseInt(new String(delivery.getBody(), UTF_8));
        if (job == 0 && !delivery.getEnvelope().isRedeliver()) {
          worker.basicNack(delivery.getEnvelope().getDeliveryTag(), false, true);
        } else {
          worker.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
          done.add(new Done(job, worker));
        }
      }, tag -> {});
    }
    for (int job = 0; job < JOBS; job++) {
      publisher.basicPublish("", queue, MessageProperties.PERSISTENT_BASIC, String.valueOf(job).getBytes(UTF_8));
    }
    publisher.waitForConfirmsOrDie(PATIENCE);

    Set<Integer> jobs = new HashSet<>();
    Set<Channel> busy = new HashSet<>();
    while (jobs.size() < JOBS) {
      Done next = done.take();
      check(jobs.add(next.job()), "job " + next.job() + " is done once");
      busy.add(next.worker());
    }
    check(busy.size() == workers.size(), "every worker has had a job");
    for (Channel worker : workers) {
      worker.close();
    }
    check(publisher.messageCount(queue) == 0, "no job is left");
  }

  static void returnsAndNacks(Connection connection) throws Exception {
    Channel channel = connection.createChannel();
    channel.confirmSelect();
    CompletableFuture<Return> returned = new CompletableFuture<>();
    channel.addReturnListener((Return message) -> returned.complete(message));
    channel.basicPublish("amq.direct", "nowhere", true, null, "lost".getBytes(UTF_8));
    channel.waitForConfirmsOrDie(PATIENCE);
    check(returned.isDone(), "the return comes before the confirm");
    check(returned.get().getReplyCode() == 312, "the return says NO_ROUTE");
    check(new String(returned.get().getBody(), UTF_8).equals("lost"), "the return has the body");

    Map<String, Object> noRoom = Map.of("x-max-length", 0, "x-overflow", "reject-publish");
    channel.basicPublish("", channel.queueDeclare("", false, true, false, noRoom).getQueue(), null, new byte[1]);
    check(!channel.waitForConfirms(PATIENCE), "a full queue nacks");
  }

  static void rpc(Connection connection) throws Exception {
    Channel server = connection.createChannel();
    String queue = server.queueDeclare().getQueue();
    server.basicConsume(queue, true, (tag, call) -> {
      BasicProperties reply = new BasicProperties.Builder().correlationId(call.getProperties().getCorrelationId()).build();
      byte[] body = new String(call.getBody(), UTF_8).toUpperCase().getBytes(UTF_8);
      server.basicPublish("", call.getProperties().getReplyTo(), reply, body);
    }, tag -> {});

    RpcClient client = new RpcClient(connection.createChannel(), "", queue, PATIENCE); // uses direct reply-to
    String request = "several frames ".repeat(20_000);
    check(client.stringCall(request).equals(request.toUpperCase()), "the reply is the request in upper case");
  }
}
