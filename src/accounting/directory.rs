//! Looks up the names of pods, jobs and users. Each file is read at most once in a tick, and only if it is needed.

use std::collections::HashMap;
use std::path::Path;

use crate::attribution::names::{self, Directory, Job};
use crate::hw::Host;
use crate::hw::cgroup::{Cgroups, JobFile};

/// What has been logged already.
#[derive(Default)]
pub struct Warned {
    pods: bool,
    jobs: bool,
}

pub struct Lookup<'a> {
    host: &'a dyn Host,
    cgroups: Option<&'a dyn Cgroups>,
    jobs_dir: &'a Path,
    warned: &'a mut Warned,
    /// Namespace and name by uid.
    pods: Option<HashMap<String, (String, String)>>,
    passwd: Option<String>,
}

impl<'a> Lookup<'a> {
    pub fn new(host: &'a dyn Host, cgroups: Option<&'a dyn Cgroups>, jobs: &'a Path, warned: &'a mut Warned) -> Self {
        Self { host, cgroups, jobs_dir: jobs, warned, pods: None, passwd: None }
    }
}

impl Directory for Lookup<'_> {
    fn pod(&mut self, uid: &str) -> Option<(&str, &str)> {
        let cgroups = self.cgroups?;
        let pods = self.pods.get_or_insert_with(|| {
            let directories = cgroups.pods().unwrap_or_else(|error| {
                if !std::mem::replace(&mut self.warned.pods, true) {
                    let path = self.host.locate("var/log/pods");
                    tracing::warn!("cannot list {path}, so pods have no names and are unattributed: {error}");
                }
                Vec::new()
            });
            let pods = directories.iter().filter_map(|directory| names::pod_of_log_directory(directory));
            let text = |name: &str| names::text(name.as_bytes());
            pods.map(|[namespace, name, uid]| (uid.to_owned(), (text(namespace), text(name)))).collect()
        });
        pods.get(uid).map(|(namespace, name)| (namespace.as_str(), name.as_str()))
    }

    fn job(&mut self, key: &str) -> Option<Job> {
        let locate = || self.host.locate(&self.jobs_dir.join(key).to_string_lossy());
        let job = match self.cgroups?.job(self.jobs_dir, key) {
            JobFile::Found(file) => Job::parse(&file).map_err(|cause| format!("{}: {cause}", locate())),
            JobFile::Unreadable(cause) => Err(cause),
            JobFile::Missing => return None,
            JobFile::NoProlog => return Some(Job::default()),
        };
        if let Err(cause) = &job
            && !std::mem::replace(&mut self.warned.jobs, true)
        {
            tracing::warn!("a Slurm job's file is not used: {cause}");
        }
        job.ok()
    }

    fn user(&mut self, uid: u32) -> String {
        let passwd = self.passwd.get_or_insert_with(|| self.host.read("etc/passwd").unwrap_or_default());
        names::user_in_passwd(passwd, uid).map_or_else(|| uid.to_string(), |name| names::text(name.as_bytes()))
    }
}
