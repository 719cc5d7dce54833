// Uses three nodes with sarama, and checks each result: sarama HOST:PORT,...
//
// It does everything twice: as sarama's default version of Kafka, and as its latest.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/IBM/sarama"

	"flushline/tests/check"
)

const (
	partitions = 3
	perRound   = 30
)

var brokers = strings.Split(os.Args[1], ",")

// values holds each partition's values, in order.
type values map[int32][]string

// run has a topic, a group and a transactional id, all of its name.
type run struct {
	name    string
	version sarama.KafkaVersion
	sent    values
	count   int
}

func main() {
	for _, version := range []sarama.KafkaVersion{sarama.DefaultVersion, sarama.MaxVersion} {
		r := &run{name: "as-" + version.String(), version: version, sent: values{}}
		admin := check.Must(sarama.NewClusterAdmin(brokers, r.config()))
		detail := &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 3}
		check.OK(admin.CreateTopic(r.name, detail, false))
		check.Equal(errors.Is(admin.CreateTopic(r.name, detail, false), sarama.ErrTopicAlreadyExists), true)

		r.produce()
		r.transact()
		check.Equal(r.consume(), r.sent)
		r.administer(admin)
		check.OK(admin.Close())
	}
	fmt.Println("passed")
}

func (r *run) config() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = r.version
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	// The default of three tries is too few for a busy machine to create an internal topic.
	config.Metadata.Retry.Max = 200
	config.Producer.Retry.Max = 200
	config.Consumer.Group.Rebalance.Retry.Max = 200
	return config
}

// send writes a round of records. Those that are to be kept are expected back.
func (r *run) send(producer sarama.SyncProducer, round string, isKept bool) {
	var messages []*sarama.ProducerMessage
	for number := range int32(perRound) {
		partition, value := number%partitions, fmt.Sprintf("record %d of %s", number, round)
		messages = append(messages, &sarama.ProducerMessage{Topic: r.name, Partition: partition, Value: sarama.StringEncoder(value)})
		if isKept {
			r.sent[partition] = append(r.sent[partition], value)
			r.count++
		}
	}
	check.OK(producer.SendMessages(messages))
}

func (r *run) produce() {
	for codec := sarama.CompressionNone; codec <= sarama.CompressionZSTD; codec++ {
		config := r.config()
		config.Producer.Compression = codec
		producer := check.Must(sarama.NewSyncProducer(brokers, config))
		r.send(producer, codec.String(), true)
		check.OK(producer.Close())
	}
}

func (r *run) transact() {
	config := r.config()
	config.Producer.Transaction.ID = r.name
	producer := check.Must(sarama.NewSyncProducer(brokers, config))
	check.OK(producer.BeginTxn())
	r.send(producer, "the abort", false)
	check.OK(producer.AbortTxn())
	check.OK(producer.BeginTxn())
	r.send(producer, "the commit", true)
	check.OK(producer.CommitTxn())
	check.OK(producer.Close())
}

// reader leaves its group once it has read the records that are due.
type reader struct {
	lock  sync.Mutex
	read  values
	due   int
	leave context.CancelFunc
}

func (*reader) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*reader) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r *reader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		r.lock.Lock()
		r.read[message.Partition] = append(r.read[message.Partition], string(message.Value))
		if r.due--; r.due == 0 {
			r.leave()
		}
		r.lock.Unlock()
	}
	return nil
}

func (r *run) consume() values {
	group := check.Must(sarama.NewConsumerGroup(brokers, r.name, r.config()))
	running, leave := context.WithCancel(context.Background())
	handler := &reader{read: values{}, due: r.count, leave: leave}
	for running.Err() == nil {
		check.OK(group.Consume(running, []string{r.name}, handler))
	}
	check.OK(group.Close())
	return handler.read
}

func (r *run) administer(admin sarama.ClusterAdmin) {
	nodes, _, err := admin.DescribeCluster()
	check.OK(err)
	check.Equal(len(nodes), 3)

	// The aborted records and their marker lie below the last record too.
	offsets := check.Must(admin.ListConsumerGroupOffsets(r.name, nil))
	check.Equal(int(offsets.GetBlock(r.name, 0).Offset), len(r.sent[0])+perRound/partitions+1)
	check.Equal(check.Must(admin.DescribeConsumerGroups([]string{r.name}))[0].State, "Empty")
	check.OK(admin.DeleteConsumerGroup(r.name))
	check.Equal(len(check.Must(admin.ListConsumerGroups())), 0)

	retention := "9999999"
	edit := map[string]sarama.IncrementalAlterConfigsEntry{"retention.ms": {Value: &retention}}
	check.OK(admin.IncrementalAlterConfig(sarama.TopicResource, r.name, edit, false))
	check.OK(admin.DeleteRecords(r.name, map[int32]int64{0: 10}))
	check.OK(admin.CreatePartitions(r.name, partitions+2, nil, false))
	check.Eventually("5 partitions for 9999999 ms", func() (string, error) {
		topics, err := admin.ListTopics()
		topic := topics[r.name]
		if set := topic.ConfigEntries["retention.ms"]; set != nil {
			return fmt.Sprintf("%d partitions for %s ms", topic.NumPartitions, *set), err
		}
		return "", err
	})
	check.OK(admin.DeleteTopic(r.name))
	check.Eventually(false, func() (bool, error) {
		topics, err := admin.ListTopics()
		_, exists := topics[r.name]
		return exists, err
	})
}
