//! Classifies environment variables by the conventions of Kafka's container images.

/// The container image gives its values under this prefix, so that they rank below the user's file.
pub(super) const DEFAULT_PREFIX: &str = "FLUSHLINE_DEFAULT_";

/// `KAFKA_*` variables that belong to Kafka's launch scripts and images, and are not settings.
const LAUNCHER_PREFIXES: &[&str] =
    &["DEBUG", "GC_", "HEAP_", "HOME", "JMX_", "JVM_", "LOG4J_", "TOOLS_", "VERSION"];

pub(super) enum Variable {
    Unrelated,
    /// Options for the JVM that would run Kafka.
    JavaOptions,
    /// With the name of the setting.
    Default(String),
    Setting(String),
}

impl Variable {
    pub(super) fn classify(variable: &str, value: &str) -> Self {
        if let Some(rest) = variable.strip_prefix(DEFAULT_PREFIX) {
            return Self::Default(setting_name(rest));
        }
        if ["EXTRA_ARGS", "JAVA_TOOL_OPTIONS"].contains(&variable) {
            return Self::JavaOptions;
        }
        let Some(rest) = variable.strip_prefix("KAFKA_") else { return Self::Unrelated };
        if rest == "OPTS" || rest.ends_with("_OPTS") {
            Self::JavaOptions
        } else if LAUNCHER_PREFIXES.iter().any(|prefix| rest.starts_with(prefix))
            || is_service_link(variable, value)
        {
            Self::Unrelated
        } else {
            // Bitnami's image has the longer prefix.
            Self::Setting(setting_name(rest.strip_prefix("CFG_").unwrap_or(rest)))
        }
    }
}

fn setting_name(variable: &str) -> String {
    variable.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")
}

/// Kubernetes gives every pod such variables for a service whose name begins with `kafka`.
fn is_service_link(variable: &str, value: &str) -> bool {
    variable.ends_with("_SERVICE_HOST")
        || variable.contains("_SERVICE_PORT")
        || variable.contains("_PORT") && (variable.contains("_TCP") || value.starts_with("tcp://"))
}
