//! Real seccomp filters, made from the profile that is shipped for containers.

use seccompiler::BpfProgram;
use serde_json::{Value, json};

pub(crate) struct Seccomp(BpfProgram);

impl Seccomp {
    pub(crate) fn shipped() -> Self {
        Self::allowing(|_| true)
    }

    /// Blocks io_uring, as Docker's default profile does.
    pub(crate) fn without_io_uring() -> Self {
        Self::allowing(|name| !name.starts_with("io_uring"))
    }

    fn allowing(wanted: fn(&str) -> bool) -> Self {
        let profile: Value =
            serde_json::from_str(include_str!("../../packaging/seccomp.json")).unwrap();
        let compile = |rules: &[Value]| {
            let deny = json!({"errno": profile["defaultErrnoRet"]});
            let filter = json!({"mismatch_action": deny, "match_action": "allow", "filter": rules});
            let text = json!({"all": filter}).to_string();
            let architecture = std::env::consts::ARCH.try_into().unwrap();
            seccompiler::compile_from_json(text.as_bytes(), architecture).ok()?.remove("all")
        };
        let mut rules = Vec::new();
        for group in profile["syscalls"].as_array().unwrap() {
            assert_eq!(group["action"], "SCMP_ACT_ALLOW");
            for name in group["names"].as_array().unwrap() {
                let mut rule = json!({"syscall": name});
                if let Some(arg) = group["args"].get(0) {
                    assert_eq!(arg["op"], "SCMP_CMP_MASKED_EQ");
                    let (index, op) = (&arg["index"], json!({"masked_eq": arg["value"]}));
                    rule["args"] = json!([{"index": index, "type": "qword", "op": op, "val": arg["valueTwo"]}]);
                }
                if wanted(name.as_str().unwrap()) {
                    rules.push(rule);
                }
            }
        }
        // As a container runtime does, pass over the calls that only x86-64 has.
        if !cfg!(target_arch = "x86_64") {
            rules.retain(|rule| compile(std::slice::from_ref(rule)).is_some());
        }
        Self(compile(&rules).expect("a valid profile"))
    }

    /// Runs `work` under the filter, on a thread of its own: a filter stays with its thread, and
    /// with the processes that the thread starts.
    pub(crate) fn around<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let confined = || {
            seccompiler::apply_filter(&self.0).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
    }
}
