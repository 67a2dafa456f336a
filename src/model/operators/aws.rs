//! Operators for S3 and EMR.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Arguments, Kind, OneOrMany, Syntax};
use crate::model::time::Span;

/// Which AWS to talk to. It holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwsAccount {
    pub conn_id: String,
    pub region: Option<String>,
    pub verify: Option<Value>,
}

/// Declares an operator with the arguments that every call to AWS takes.
macro_rules! aws_operator {
    ($(#[$about:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// A connection of type `aws`.
            #[serde(default = "aws_default")]
            pub aws_conn_id: String,
            /// The region, instead of the connection's.
            pub region_name: Option<String>,
            /// The path of the certificates to trust, or false to trust any.
            pub verify: Option<Value>,
        }

        impl $name {
            pub fn account(&self) -> AwsAccount {
                let (conn_id, region) = (self.aws_conn_id.clone(), self.region_name.clone());
                AwsAccount { conn_id, region, verify: self.verify.clone() }
            }
        }
    };
}

/// The templated fields of an operator for AWS: these as text, and the account's.
macro_rules! templated {
    ($($field:literal),* $(; $other:expr)?) => {
        &[$(($field, Syntax::Text),)* $($other,)? ("aws_conn_id", Syntax::Text), ("region_name", Syntax::Text)]
    };
}

fn aws_default() -> String {
    "aws_default".into()
}

aws_operator! {
    /// Waits until there is an object in S3 for each of some keys.
    pub struct S3KeySensor {
        /// The key or keys. Without `bucket_name`, each is an `s3://` URL.
        pub bucket_key: OneOrMany<String>,
        /// The bucket.
        pub bucket_name: Option<String>,
        /// Read `*`, `?` and `[…]` in a key as wildcards. A `*` also matches slashes.
        #[serde(default)]
        pub wildcard_match: bool,
        /// Read each key as a regular expression, which must match from the start.
        #[serde(default)]
        pub use_regex: bool,
        /// What a `check_fn` in Python is told of each object; by default `Size` and `Key`, and with `*` all.
        pub metadata_keys: Option<Vec<String>>,
    }
}

impl Arguments for S3KeySensor {
    const NAME: &'static str = "S3KeySensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = templated!("bucket_key", "bucket_name");
}

aws_operator! {
    /// Copies an object within S3, in parts if it is larger than 5 GiB.
    pub struct S3CopyObject {
        /// The key to copy. Without `source_bucket_name`, an `s3://` URL.
        pub source_bucket_key: String,
        /// The key to copy to. Without `dest_bucket_name`, an `s3://` URL.
        pub dest_bucket_key: String,
        /// The bucket to copy from.
        pub source_bucket_name: Option<String>,
        /// The bucket to copy to.
        pub dest_bucket_name: Option<String>,
        /// The version to copy; by default the latest.
        pub source_version_id: Option<String>,
        /// The canned ACL of the copy; by default it is private.
        pub acl_policy: Option<String>,
        /// `COPY` keeps the object's metadata, and `REPLACE` drops it.
        pub meta_data_directive: Option<String>,
        /// The KMS key that encrypts the copy.
        pub kms_key_id: Option<String>,
        /// `aws:kms` or `aws:kms:dsse`.
        pub kms_encryption_type: Option<String>,
    }
}

impl Arguments for S3CopyObject {
    const NAME: &'static str = "S3CopyObjectOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        templated!("source_bucket_key", "dest_bucket_key", "source_bucket_name", "dest_bucket_name");

    fn check(&self) -> Result<(), String> {
        match self.kms_key_id.is_some() == self.kms_encryption_type.is_some() {
            true => Ok(()),
            false => Err("give both of `kms_key_id` and `kms_encryption_type`, or neither".into()),
        }
    }
}

aws_operator! {
    /// Adds steps to an EMR cluster, never twice. The list of their ids becomes the task's XCom.
    pub struct EmrAddSteps {
        /// The cluster's id.
        pub job_flow_id: Option<String>,
        /// The cluster's name, instead of its id.
        pub job_flow_name: Option<String>,
        /// The states in which to look for a cluster of that name; by default those in which it takes steps.
        pub cluster_states: Option<Vec<String>>,
        /// The steps, as EMR's API takes them: a list, its JSON or Python text, or the name of a `.json` file.
        pub steps: Value,
        /// The runtime role of the steps.
        pub execution_role_arn: Option<String>,
        /// Wait for the steps, and fail if one does. Stopping the task then cancels them.
        #[serde(default)]
        pub wait_for_completion: bool,
        /// The time between two looks at a step.
        #[serde(default = "half_a_minute")]
        pub waiter_delay: Span,
        /// How many times `waiter_delay` each step may take.
        #[serde(default = "sixty")]
        pub waiter_max_attempts: u32,
        /// Wait for the steps, and show as `deferred` meanwhile.
        #[serde(default)]
        pub deferrable: bool,
    }
}

fn half_a_minute() -> Span {
    Span::seconds(30)
}

fn sixty() -> u32 {
    60
}

impl Arguments for EmrAddSteps {
    const NAME: &'static str = "EmrAddStepsOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        templated!("job_flow_id", "job_flow_name", "cluster_states", "execution_role_arn"; ("steps", Syntax::Manifest));
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".json"];

    fn check(&self) -> Result<(), String> {
        match self.job_flow_id.is_some() == self.job_flow_name.is_some() {
            true => Err("give exactly one of `job_flow_id` and `job_flow_name`".into()),
            false => Ok(()),
        }
    }
}

aws_operator! {
    /// Waits for a step of an EMR cluster. It only watches: stopping it leaves the step running.
    pub struct EmrStepSensor {
        /// The cluster's id.
        pub job_flow_id: String,
        /// The step's id.
        pub step_id: String,
        /// The states to wait for; by default `COMPLETED`.
        pub target_states: Option<Vec<String>>,
        /// The states that fail the task; by default `CANCELLED`, `FAILED` and `INTERRUPTED`.
        pub failed_states: Option<Vec<String>>,
    }
}

impl Arguments for EmrStepSensor {
    const NAME: &'static str = "EmrStepSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        templated!("job_flow_id", "step_id", "target_states", "failed_states");
}
