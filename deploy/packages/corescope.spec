# build.sh stages the files and defines `staged` and `corescope_version`.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: corescope
Version: %{corescope_version}
Release: 1
Summary: Prometheus exporter for the CPU's own meters
License: Apache-2.0

%description
One agent per node reads energy, frequency, C-states and performance counters,
and shares the energy among pods, jobs and users.

%install
cp -a %{staged}/. %{buildroot}

# As is the custom with RPM, installing does not start the service.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -eq 1 ]; then systemctl preset corescope.service || :; else systemctl try-restart corescope.service || :; fi
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now corescope.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%dir /etc/corescope
%config(noreplace) /etc/corescope/corescope.toml
/lib/systemd/system/corescope.service
/usr/bin/corescope
/usr/share/bash-completion/completions/corescope
/usr/share/corescope
%doc /usr/share/doc/corescope
/usr/share/fish/vendor_completions.d/corescope.fish
/usr/share/lintian/overrides/corescope
%doc /usr/share/man/man1/corescope.1.gz
/usr/share/zsh/vendor-completions/_corescope
