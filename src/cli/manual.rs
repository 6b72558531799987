//! `corescope completions` and `corescope man`, both made from the command line's own definition.

use std::io::{self, Write};

use clap_mangen::Man;

use super::Failure;

const CLOSING_SECTIONS: &str = r#".SH ENVIRONMENT
Each option above the commands has a variable: \fB\-\-host\-root\fR is \fBCORESCOPE_HOST_ROOT\fR.
Options beat variables, which beat the configuration file.
.SH "EXIT STATUS"
0 on success, 2 for bad usage or configuration, 1 for any other failure.
.SH FILES
.TP
/etc/corescope/corescope.toml
The configuration that the packaged service is started with. Its comments describe every key.
.TP
/var/lib/corescope
Energy totals, and the holds of \fBcorescope pause\fR.
.SH "SEE ALSO"
.BR prometheus (1),
.BR perf\-stat (1),
.BR turbostat (8)
"#;

pub fn completions(shell: clap_complete::Shell, mut interface: clap::Command) -> Result<(), Failure> {
    // The generator panics if it cannot write, so it does not get the pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut interface, "corescope", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page for the program and all its commands.
pub fn page(interface: clap::Command) -> Result<(), Failure> {
    let mut interface = interface.disable_help_subcommand(true);
    interface.build();
    let mut out = io::stdout().lock();
    let man = Man::new(interface.clone());
    man.render_title(&mut out)?;
    man.render_name_section(&mut out)?;
    man.render_synopsis_section(&mut out)?;
    man.render_description_section(&mut out)?;
    man.render_options_section(&mut out)?;
    writeln!(out, ".SH COMMANDS\nCommands that look at a machine also take the options above.")?;
    for command in interface.get_subcommands() {
        let is_shared = |arg: &clap::Arg| interface.get_arguments().any(|shared| shared.get_id() == arg.get_id());
        let own = command.clone().mut_args(|arg| if is_shared(&arg) { arg.hide(true) } else { arg });
        let mut text = Vec::new();
        let man = Man::new(own);
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        writeln!(out, ".SS \"corescope {}\"", command.get_name())?;
        let text = String::from_utf8_lossy(&text);
        text.lines().filter(|line| !line.starts_with(".SH")).try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(out.write_all(CLOSING_SECTIONS.as_bytes())?)
}
