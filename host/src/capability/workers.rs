//! `workers`: jobs in other instances, and steps between calls. The bytes mean nothing here.

use super::bindings::wit::workers::Host;
use crate::runtime::{Guest, Jobs};

impl Host for Guest {
    fn count(&mut self) -> wasmtime::Result<u32> {
        Ok(Jobs::at_once() as u32)
    }

    fn start(&mut self, input: Vec<u8>) -> wasmtime::Result<u32> {
        self.scope.call.trail.used("workers");
        self.scope.start_job(input)
    }

    async fn finish(&mut self, job: u32) -> wasmtime::Result<Result<Vec<u8>, String>> {
        self.scope.jobs.finish(job).await
    }

    fn input(&mut self) -> wasmtime::Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.scope.jobs.bytes))
    }

    fn reply(&mut self, output: Vec<u8>) -> wasmtime::Result<()> {
        self.scope.jobs.bytes = output;
        Ok(())
    }

    fn request_step(&mut self) -> wasmtime::Result<()> {
        self.scope.jobs.wants_step = true;
        Ok(())
    }
}
