//! The only code that knows napi.

use async_trait::async_trait;
use napi::Status;
use napi::bindgen_prelude::{Buffer, Promise};
use napi::threadsafe_function::ThreadsafeFunction;
use napi_derive::napi;

use crate::cli;
use crate::run::calls;
use crate::run::host::{Host, Transport};

/// A call or its answer, as `generated/calls.ts` describes them.
#[napi(object)]
pub struct Message {
    pub json: String,
    pub bytes: Option<Buffer>,
}

impl From<Message> for calls::Message {
    fn from(message: Message) -> Self {
        Self { json: message.json, bytes: message.bytes.map(|bytes| bytes.to_vec().into()) }
    }
}

impl From<calls::Message> for Message {
    fn from(message: calls::Message) -> Self {
        Self { json: message.json, bytes: message.bytes.map(|bytes| Vec::from(bytes).into()) }
    }
}

#[napi(object)]
pub struct Launch {
    /// The folder that holds the guests.
    pub bin_dir: String,
    pub node_version: String,
}

struct JsHost(ThreadsafeFunction<Message, Promise<Message>, Message, Status, false>);

#[async_trait]
impl Transport for JsHost {
    async fn exchange(&self, message: calls::Message) -> Result<calls::Message, String> {
        // Without `_catch`, a callback that throws at once would end the process.
        let answer = async { self.0.call_async_catch(message.into()).await?.await };
        answer.await.map(Into::into).map_err(|error| error.reason.to_string())
    }
}

/// Runs the command line (without the program's name) and resolves to the exit code.
#[napi(js_name = "main")]
pub async fn run_command_line(
    argv: Vec<String>,
    launch: Launch,
    host: ThreadsafeFunction<Message, Promise<Message>, Message, Status, false>,
) -> u32 {
    let host = Host::new(JsHost(host));
    cli::main(argv, launch.bin_dir.into(), launch.node_version, host).await.into()
}
