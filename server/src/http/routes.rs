//! The one list of routes, and the steps that every request takes before its handler: the origin
//! check, the wait for the node to join, and the login. A test checks the OpenAPI file against the
//! list.

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hyper::Method;
use hyper::body::Incoming;
use hyper::http::request::Parts;

use super::call::Call;
use super::failure::{Failure, Status};
use super::parameters::Parameters;
use super::reply::Reply;
use super::{ingest, login, read, topics};
use crate::security::Authenticator;
use crate::services::{Connection, Request, Services};

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    /// The query parameters that it takes.
    pub(super) query: &'static [&'static str],
    handler: fn(Call<'_>) -> LocalBoxFuture<'_, Result<Reply, Failure>>,
}

pub(super) static ROUTES: [Route; 5] = [
    Route {
        method: Method::POST,
        path: "/topics/{topic}",
        query: &["key", "key_field", "on_error", "partition"],
        handler: |call| ingest::post(call).boxed_local(),
    },
    Route {
        method: Method::POST,
        path: "/topics/{topic}/partitions/{partition}",
        query: &["key", "key_field", "on_error"],
        handler: |call| ingest::post(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics",
        query: &[],
        handler: |call| topics::list(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics/{topic}",
        query: &[],
        handler: |call| topics::describe(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics/{topic}/partitions/{partition}/records",
        query: &["isolation", "limit", "offset"],
        handler: |call| read::records(call).boxed_local(),
    },
];

pub(super) async fn answer(
    services: &Services,
    connection: &Connection,
    authenticator: &Authenticator,
    head: Parts,
    body: &mut Incoming,
) -> Result<Reply, Failure> {
    authenticator
        .origins
        .check(&head.headers)
        .map_err(|why| Failure::new(Status::Forbidden, why))?;
    if !services.metadata.joins_soon().await {
        let message = "this node has not joined its cluster yet; try another node";
        return Err(Failure::new(Status::Unavailable, message));
    }
    let user = login::log_in(services, authenticator, &head.headers).await?;
    let principal = user.as_ref().unwrap_or(connection.principal());
    if services.logins.has_stale_access(authenticator, principal) {
        let message = "this node has not reached the quorum for security.metadata.max.age.ms, so \
                       its users and ACLs may be out of date; try another node";
        return Err(Failure::new(Status::Unavailable, message));
    }
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let mut allowed = Vec::new();
    for route in &ROUTES {
        let Some(mut parameters) = Parameters::matching(route.path, head.uri.path()) else {
            continue;
        };
        if route.method == method {
            parameters.add_query(head.uri.query().unwrap_or_default(), route.query)?;
            let request = &Request::new(connection, principal, route.path);
            let call = Call { services, request, parameters, headers: &head.headers, body };
            return (route.handler)(call).await;
        }
        allowed.push(route.method.as_str());
    }
    if allowed.is_empty() {
        let message = "there is no such path; POST records to /topics/NAME, or GET /topics";
        return Err(Failure::new(Status::NoRoute, message));
    }
    Ok(Reply::wrong_method(&allowed.join(", ")))
}
