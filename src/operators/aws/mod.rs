//! The operators for S3 and EMR.

mod emr;
mod s3;

pub(super) use emr::Steps;
pub(super) use s3::PartialCopy;

use super::Task;
use crate::{
    connectors::{aws::Aws, filled},
    model::{job::Failure, operators::AwsAccount},
};

async fn open(task: &Task, account: &AwsAccount) -> Result<Aws, Failure> {
    let connection = task.connection(&account.conn_id).await.map_err(|failure| Failure {
        message: format!(
            "{}; dagwind uses a worker's own AWS credentials only where a connection asks",
            failure.message
        ),
        ..failure
    })?;
    Ok(Aws::new(&connection, filled(&account.region), account.verify.as_ref()).await?)
}
