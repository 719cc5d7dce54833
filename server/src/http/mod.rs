//! HTTP ingest: translation between requests and the broker's calls.
//!
//! A posted record travels `connection -> ingest -> body -> lines | json | confluent -> broker`.
//! [`ROUTES`] is the one list of what is served, and a test holds the OpenAPI file to it.

mod body;
mod confluent;
mod connection;
mod cursor;
mod failure;
mod ingest;
mod jackson;
mod json;
mod lines;
mod login;
mod media;
#[cfg(test)]
mod openapi;
mod pace;
mod read;
mod reply;
mod target;
mod topics;

pub(crate) use connection::serve;
use failure::{Failure, Status};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::{HeaderMap, Method, Request};
use reply::Reply;
use target::Target;

use crate::security::Authenticator;
use crate::services::Session;

/// A request that has found its route.
struct Call<'a> {
    session: &'a Session,
    target: Target,
    headers: &'a HeaderMap,
    body: &'a mut Incoming,
}

struct Route {
    method: Method,
    path: &'static str,
    /// The query parameters that it takes.
    query: &'static [&'static str],
    answer: fn(Call<'_>) -> LocalBoxFuture<'_, Result<Reply, Failure>>,
}

static ROUTES: [Route; 5] = [
    Route {
        method: Method::POST,
        path: "/topics/{topic}",
        query: &["key", "key_field", "on_error", "partition"],
        answer: |call| ingest::post(call).boxed_local(),
    },
    Route {
        method: Method::POST,
        path: "/topics/{topic}/partitions/{partition}",
        query: &["key", "key_field", "on_error"],
        answer: |call| ingest::post(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics",
        query: &[],
        answer: |call| topics::list(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics/{topic}",
        query: &[],
        answer: |call| topics::describe(call).boxed_local(),
    },
    Route {
        method: Method::GET,
        path: "/topics/{topic}/partitions/{partition}/records",
        query: &["isolation", "limit", "offset"],
        answer: |call| read::records(call).boxed_local(),
    },
];

async fn answer(
    session: &Session,
    gate: &Authenticator,
    request: Request<&mut Incoming>,
) -> Result<Reply, Failure> {
    let (head, body) = request.into_parts();
    gate.origins.check(&head.headers).map_err(|why| Failure::new(Status::Forbidden, why))?;
    login::perform(session, gate, &head.headers).await?;
    if session.has_stale_access(gate) {
        let message = "this node has not reached the quorum for security.metadata.max.age.ms, so \
                       its users and ACLs may be out of date; try another node";
        return Err(Failure::new(Status::Unavailable, message));
    }
    let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
    let mut allowed = Vec::new();
    for route in &ROUTES {
        let Some(mut target) = Target::matching(route.path, head.uri.path()) else { continue };
        if route.method == method {
            target.add_query(head.uri.query().unwrap_or_default(), route.query)?;
            return (route.answer)(Call { session, target, headers: &head.headers, body }).await;
        }
        allowed.push(route.method.as_str());
    }
    if allowed.is_empty() {
        let message = "there is no such path; POST records to /topics/NAME, or GET /topics";
        return Err(Failure::new(Status::NoRoute, message));
    }
    Ok(Reply::wrong_method(&allowed.join(", ")))
}
