//! Requests for what Flushline lacks: client quotas and dynamic broker configs.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

use crate::admin::calls::incremental_alter_configs_request;
use crate::harness::*;

const BROKER: i8 = 4;

pub(crate) fn exercise_quotas(client: &Client, version: i16) {
    let count = |filter: &[(&str, i8, Option<&str>)]| {
        let components = filter.iter().map(|&(entity_type, match_type, name)| {
            let component = ComponentData::default().with_entity_type(text(entity_type));
            component.with_match_type(match_type).with_match(name.map(text))
        });
        let request = DescribeClientQuotasRequest::default().with_components(components.collect());
        let response = client.call_version(version, &request);
        to_result(response.error_code, response.entries.map(|entries| entries.len()))
    };
    assert_eq!(count(&[]), Ok(Some(0)));
    assert_eq!(count(&[("user", 0, Some("alice")), ("client-id", 1, None)]), Ok(Some(0)));
    assert_eq!(count(&[("group", 2, None)]), Err(UnsupportedVersion));
    assert_eq!(count(&[("user", 0, None)]), Err(InvalidRequest));
    assert_eq!(count(&[("user", 2, None), ("user", 1, None)]), Err(InvalidRequest));
    assert_eq!(count(&[("user", 2, None), ("ip", 2, None)]), Err(InvalidRequest));
}

#[test]
fn setting_of_a_broker_can_be_deleted_and_not_set() {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    let broker = Broker::new().started();
    let edit = |id, operation, name| {
        let mut request = incremental_alter_configs_request(id, &[(name, "1000")]);
        request.resources[0].resource_type = BROKER;
        request.resources[0].configs[0].config_operation = operation;
        let edited = broker.client().call(&request).responses.remove(0);
        (to_result(edited.error_code, ()), edited.error_message.unwrap_or_default())
    };
    let throttle = "leader.replication.throttled.rate";
    for id in ["1", ""] {
        assert_eq!(edit(id, DELETE, throttle).0, Ok(()));
        for (name, remedy) in
            [(throttle, "reassignment.throttle.bytes.per.second"), ("log.retention.ms", "starts")]
        {
            let (outcome, message) = edit(id, SET, name);
            assert_eq!(outcome, Err(InvalidRequest));
            assert_mentions(&message, &[remedy]);
        }
    }
    assert_eq!(edit("2", DELETE, throttle).0, Err(InvalidRequest));
}
