//! Tests that `docs/openapi.yaml` matches the routes, their parameters and the content types.

use std::collections::BTreeSet;

use serde_json::Value;

use super::media::FORMATS;
use super::routes::ROUTES;

fn description() -> Value {
    serde_yaml_ng::from_str(include_str!("../../../docs/openapi.yaml")).unwrap()
}

fn resolve<'a>(root: &'a Value, value: &'a Value) -> &'a Value {
    let Some(reference) = value["$ref"].as_str() else { return value };
    root.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} leads nowhere"))
}

fn keys(object: &Value) -> BTreeSet<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn openapi_file_lists_exactly_the_routes_and_their_parameters() {
    let root = description();
    let mut listed = BTreeSet::new();
    for (path, operations) in root["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let parameters = parameters.map(|parameter| resolve(&root, parameter));
            let parameters: BTreeSet<_> = parameters
                .map(|one| (one["in"].as_str().unwrap(), one["name"].as_str().unwrap()))
                .collect();
            listed.insert((method.to_uppercase(), path.as_str(), parameters));
        }
    }
    let served = ROUTES.iter().map(|route| {
        let in_path = route.path.split(['{', '}']).skip(1).step_by(2).map(|name| ("path", name));
        let in_query = route.query.iter().map(|&name| ("query", name));
        (route.method.to_string(), route.path, in_path.chain(in_query).collect())
    });
    assert_eq!(listed, served.collect());
}

#[test]
fn openapi_file_lists_exactly_the_content_types() {
    let root = description();
    for route in ROUTES.iter().filter(|route| route.method == "POST") {
        let body = resolve(&root, &root["paths"][route.path]["post"]["requestBody"]);
        assert_eq!(keys(&body["content"]), FORMATS.iter().map(|&(name, _)| name).collect());
    }
}

#[test]
fn openapi_file_has_no_dangling_reference() {
    let root = description();
    let mut unvisited = vec![&root];
    while let Some(value) = unvisited.pop() {
        resolve(&root, value);
        unvisited.extend(value.as_array().into_iter().flatten());
        unvisited.extend(value.as_object().into_iter().flat_map(|object| object.values()));
    }
}
