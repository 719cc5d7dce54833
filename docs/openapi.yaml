openapi: 3.1.0
info:
  title: Flushline HTTP ingest
  version: 0.1.0
  description: Writes records to topics and reads them back. http.md is the manual.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
servers:
  - url: http://127.0.0.1:8082
security: [{}, { basic: [] }]

paths:
  /topics:
    get:
      operationId: listTopics
      summary: The names of all topics
      responses:
        "200":
          description: The names, sorted.
          content:
            application/json:
              schema: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Error" }

  /topics/{topic}:
    get:
      operationId: describeTopic
      summary: A topic's settings and partitions
      parameters:
        - $ref: "#/components/parameters/topic"
      responses:
        "200":
          description: The topic.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Topic" }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: postRecords
      summary: Store records
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/key_field"
        - $ref: "#/components/parameters/on_error"
        - name: partition
          in: query
          description: The partition of every record, whatever its key.
          schema: { type: integer, minimum: 0 }
      requestBody: { $ref: "#/components/requestBodies/Records" }
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        "429": { $ref: "#/components/responses/Retry" }
        "503": { $ref: "#/components/responses/Retry" }
        default: { $ref: "#/components/responses/Error" }

  /topics/{topic}/partitions/{partition}:
    post:
      operationId: postRecordsToPartition
      summary: Store records in one partition
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/partition"
        - $ref: "#/components/parameters/key"
        - $ref: "#/components/parameters/key_field"
        - $ref: "#/components/parameters/on_error"
      requestBody: { $ref: "#/components/requestBodies/Records" }
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        "429": { $ref: "#/components/responses/Retry" }
        "503": { $ref: "#/components/responses/Retry" }
        default: { $ref: "#/components/responses/Error" }

  /topics/{topic}/partitions/{partition}/records:
    get:
      operationId: readRecords
      summary: Read a partition from an offset
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/partition"
        - name: offset
          in: query
          description: Where to start; by default at the oldest record.
          schema: { type: integer, format: int64, minimum: 0 }
        - name: isolation
          in: query
          description: >-
            With read_committed, aborted transactions are left out, and the partition ends where its
            oldest open transaction begins.
          schema: { type: string, enum: [read_uncommitted, read_committed], default: read_uncommitted }
        - name: limit
          in: query
          description: The most records. A page also ends at about 1 MiB.
          schema: { type: integer, minimum: 0, default: 100 }
      responses:
        "200":
          description: The records that are there now.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Page" }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    basic: { type: http, scheme: basic, description: Needed if the broker has SASL. See security.md. }

  parameters:
    topic:
      name: topic
      in: path
      required: true
      schema: { type: string, pattern: "^[a-zA-Z0-9._-]{1,249}$" }
    partition:
      name: partition
      in: path
      required: true
      schema: { type: integer, minimum: 0 }
    key:
      name: key
      in: query
      description: The key of every record.
      schema: { type: string }
    key_field:
      name: key_field
      in: query
      description: The top-level JSON field that holds each record's key.
      schema: { type: string }
    on_error:
      name: on_error
      in: query
      description: With `skip`, bad records are reported and the others stored.
      schema: { enum: [fail, skip], default: fail }

  requestBodies:
    Records:
      description: It may be chunked, and have a `Content-Encoding` of `gzip` or `zstd`.
      required: true
      content:
        application/x-ndjson:
          schema: { $ref: "#/components/schemas/JsonLines" }
        application/ndjson:
          schema: { $ref: "#/components/schemas/JsonLines" }
        application/jsonl:
          schema: { $ref: "#/components/schemas/JsonLines" }
        application/json:
          schema: { type: [array, object], description: "Arrays of records, or objects." }
        application/x-www-form-urlencoded:
          schema: { type: string, description: "The default of curl, read as `application/json`." }
        text/plain:
          schema: { type: string, description: A record on each line. }
        application/octet-stream: {}
        application/vnd.kafka.json.v2+json:
          schema: { $ref: "#/components/schemas/ProxyRequest" }
        application/vnd.kafka.binary.v2+json:
          schema: { $ref: "#/components/schemas/ProxyRequest" }

  responses:
    Stored:
      description: Every record that was not skipped is acknowledged. By default, it is synced to disk.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Stored" }
        application/vnd.kafka.v2+json:
          schema: { $ref: "#/components/schemas/ProxyStored" }
    Retry:
      description: >-
        Send the request again. After 429 nothing is stored. After 503 some records may be, and
        `offsets` lists those that are known to be.
      headers:
        Retry-After:
          schema: { type: integer, description: Seconds. }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
        application/vnd.kafka.v2+json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Error"
              - $ref: "#/components/schemas/ProxyStored"
    Error:
      description: The request failed.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }

  schemas:
    JsonLines: { type: string, description: A JSON value on each line. }
    Error:
      type: object
      required: [error_code, message]
      properties:
        error_code:
          type: integer
          description: The status, or 40401 for a missing topic and 40402 for a missing partition.
        message: { type: string }
        line: { type: integer, description: "The line in the decompressed body, counted from 1." }
    Stored:
      type: object
      required: [records, offsets]
      properties:
        records: { type: integer }
        offsets:
          type: array
          description: Ranges of records at consecutive offsets.
          items:
            type: object
            properties:
              partition: { type: integer }
              offset: { type: integer, format: int64 }
              records: { type: integer }
        skipped: { type: integer, description: Only with `on_error=skip`. }
        errors:
          type: array
          maxItems: 50
          items: { $ref: "#/components/schemas/Error" }
    ProxyRequest:
      type: object
      required: [records]
      properties:
        records:
          type: array
          minItems: 1
          maxItems: 100000
          items:
            type: object
            additionalProperties: false
            properties:
              key: { description: "Any JSON, or base64 for `binary.v2`." }
              value: { description: "Any JSON, or base64 for `binary.v2`." }
              partition: { type: [integer, "null"] }
    ProxyStored:
      type: object
      properties:
        offsets:
          type: array
          description: An entry for each record, in order.
          items:
            type: object
            properties:
              partition: { type: [integer, "null"] }
              offset: { type: [integer, "null"], format: int64 }
              error_code: { enum: [null, 50002, 50003] }
              error: { type: [string, "null"] }
        key_schema_id: { type: "null" }
        value_schema_id: { type: "null" }
    Topic:
      type: object
      properties:
        name: { type: string }
        configs:
          type: [object, "null"]
          description: The settings that the topic overrides, if the caller may see them.
          additionalProperties: { type: string }
        partitions:
          type: array
          items:
            type: object
            description: An offline partition has null for its offsets.
            properties:
              partition: { type: integer }
              leader: { type: integer }
              beginning_offset: { type: [integer, "null"], format: int64 }
              end_offset: { type: [integer, "null"], format: int64 }
    Page:
      type: object
      properties:
        records:
          type: array
          items:
            type: object
            properties:
              offset: { type: integer, format: int64 }
              timestamp: { type: integer, format: int64 }
              key: { $ref: "#/components/schemas/Bytes" }
              value: { $ref: "#/components/schemas/Bytes" }
              headers:
                type: array
                description: Pairs of a name and a value.
                items: { type: array, items: { $ref: "#/components/schemas/Bytes" } }
        next_offset: { type: integer, format: int64 }
        end_offset: { type: integer, format: int64 }
    Bytes:
      description: A string if the bytes are UTF-8, and else an object.
      type: [string, object, "null"]
      properties:
        base64: { type: string }
