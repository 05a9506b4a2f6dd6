"""A real OpenLDAP and a real Glewlwyd, each on loopback with data of its own."""

import json
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import ldap3
from joserfc.jwk import RSAKey

from tests.support.programs import need
from tests.support.servers import free_port
from tests.support.waiting import until

BASE = "dc=example,dc=edu"
PEOPLE, GROUPS, MANAGER = (f"{rdn},{BASE}" for rdn in ("ou=people", "ou=groups", "cn=manager"))
SECRET = "the provider's secret"
CLIENT_SECRET = "the-clients-secret"
PASSWORD = "a pässword"
_FOREIGN = (  # of Active Directory and 389
    "NAME 'objectGUID' EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40",
    "NAME 'userAccountControl' SUP name",
    "NAME 'accountExpires' SUP name",
    "NAME 'msDS-UserAccountDisabled' SUP name",
    "NAME 'nsAccountLock' SUP name",
)


def make_certificate(folder, name):
    """Its own authority, and good for 127.0.0.1 alone."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    command = [need("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += [
        "-addext",
        "subjectAltName=IP:127.0.0.1,DNS:127.0.0.1",
    ]  # from Python 3.12, ldap3 reads DNS
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


class _Server:
    def start(self):
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        until(self._answers, f"{self._command[0]} to start")

    def close(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, f"{self._command[0]} exited"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Slapd(_Server):
    def __init__(self, folder):
        self.port, self.tls_port = free_port(), free_port()
        self.url, self.tls_url = (
            f"ldap://127.0.0.1:{self.port}",
            f"ldaps://127.0.0.1:{self.tls_port}",
        )
        key, self.certificate = make_certificate(folder, "slapd")
        schemas = ("core", "cosine", "inetorgperson", "nis")
        lines = [f"include /etc/ldap/schema/{name}.schema" for name in schemas] + [
            *(f"attributetype ( 1.1.9.{n} {each} )" for n, each in enumerate(_FOREIGN)),
            "modulepath /usr/lib/ldap",
            "moduleload back_mdb",
            "moduleload memberof",
            "allow bind_anon_dn",  # as Active Directory does: an empty password binds
            f"TLSCertificateFile {self.certificate}",
            f"TLSCertificateKeyFile {key}",
            "database mdb",
            "dbnosync",
            f"directory {folder}",
            f'suffix "{BASE}"',
            f'rootdn "{MANAGER}"',
            f'rootpw "{SECRET}"',
            "access to * by anonymous auth by * none",
            "overlay memberof",
        ]
        (folder / "slapd.conf").write_text("\n".join(lines) + "\n")
        self._command = [need("slapd"), "-d", "0", "-f", folder / "slapd.conf"]
        self._command += ["-h", f"{self.url} {self.tls_url}"]
        self.start()
        self._do("add", BASE, ["dcObject", "organization"], {"o": "Example"})
        for unit in (PEOPLE, GROUPS):
            self._do("add", unit, "organizationalUnit")
        self.add_person("resident")

    def settings(self, **changes):
        return {
            "url": self.url,
            "ca_file": str(self.certificate),
            "base_dn": PEOPLE,
            "group_base_dn": GROUPS,
            "bind_dn": MANAGER,
            "bind_password": "LDAP",
        } | changes

    def add_person(self, name, **more):
        given = {"cn": name.title(), "sn": name, "userPassword": PASSWORD.encode(), **more}
        self._do("add", f"uid={name},{PEOPLE}", ["inetOrgPerson", "extensibleObject"], given)

    def change_person(self, name, **values):
        changes = {key: [(ldap3.MODIFY_REPLACE, [value])] for key, value in values.items()}
        self._do("modify", f"uid={name},{PEOPLE}", changes)

    def remove_person(self, name):
        self._do("delete", f"uid={name},{PEOPLE}")

    def rename_person(self, name, new):
        self._do("modify_dn", f"uid={name},{PEOPLE}", f"uid={new}")

    def add_group(self, group, *names):
        members = [f"uid={name},{PEOPLE}" for name in names]
        self._do("add", f"cn={group},{GROUPS}", "groupOfNames", {"member": members})

    def nest_group(self, inner, outer):
        change = {"member": [(ldap3.MODIFY_ADD, [f"cn={inner},{GROUPS}"])]}
        self._do("modify", f"cn={outer},{GROUPS}", change)

    def add_posix_group(self, group, *names, gid=1):
        given = {"gidNumber": gid, "memberUid": names}
        self._do("add", f"cn={group},{GROUPS}", "posixGroup", given)

    def remove_group(self, group):
        self._do("delete", f"cn={group},{GROUPS}")

    def _do(self, operation, *arguments):
        with ldap3.Connection(self.url, MANAGER, SECRET, raise_exceptions=True) as connection:
            getattr(connection, operation)(*arguments)


class Glewlwyd(_Server):
    _SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")

    def __init__(self, folder, redirect_uri):
        program, self.port = need("glewlwyd"), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.issuer = f"{self.url}/api/oidc"
        self._make_database(folder / "glewlwyd.db")
        modules = {"user_module": "user", "client_module": "client", "plugin_module": "plugin"}
        modules["user_auth_scheme_module"] = "scheme"
        lines = [f'{key}_path="/usr/lib/glewlwyd/{name}"' for key, name in modules.items()] + [
            f'port={self.port}\nbind_address="127.0.0.1"\nexternal_url="{self.url}"',
            'api_prefix="api"\nlogin_url="login.html"\ncookie_secure=0\nhash_algorithm="SHA512"',
            f'log_mode="file"\nlog_level="DEBUG"\nlog_file="{folder}/glewlwyd.log"',
            'admin_scope="g_admin"\nprofile_scope="g_profile"',
            f'database={{ type="sqlite3"; path="{folder}/glewlwyd.db"; }};',
        ]
        (folder / "glewlwyd.conf").write_text("\n".join(lines) + "\n")
        self._command = [program, f"--config-file={folder}/glewlwyd.conf"]
        self.start()
        self._admin = self._signed_in("admin", "password")  # whom its schema creates
        self._add_plugin()
        client = {"client_id": "fairgate", "confidential": True, "client_secret": CLIENT_SECRET}
        client |= {"authorization_type": ["code"], "redirect_uri": [redirect_uri], "scope": []}
        client["token_endpoint_auth_method"] = ["client_secret_basic"]
        self._admin.post("/client/", json=client).raise_for_status()

    def settings(self):
        return {"issuer": self.issuer, "client_id": "fairgate", "client_secret": "OIDC"}

    def put_person(self, name, groups):
        person = {"username": name, "login": name, "name": name.title(), "groups": groups}
        person |= {"email": f"{name}@example.edu", "scope": ["openid"], "password": PASSWORD}
        known = self._admin.get(f"/user/{name}").is_success
        method, path = ("PUT", f"/user/{name}") if known else ("POST", "/user/")
        self._admin.request(method, path, json=person).raise_for_status()

    def authorise(self, name, url):
        """Does what its own sign-in page does. Returns where it sends the browser back to."""
        with closing(self._signed_in(name, PASSWORD)) as http:
            http.put("/auth/grant/fairgate", json={"scope": "openid"}).raise_for_status()
            return http.get(f"{url}&g_continue").headers["location"]

    def close(self):
        self._admin.close()
        super().close()

    def _make_database(self, path):
        plain = {"read": True, "write": True, "profile-read": True}
        formats = {"groups": plain | {"multiple": True}, "login": plain | {"multiple": False}}
        users = {"use-glewlwyd-connection": True, "data-format": formats, "pbkdf2-iterations": 10}
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(f"PRAGMA synchronous=OFF; {self._SCHEMA.read_text()}")
            change = "UPDATE g_user_module_instance SET gumi_parameters = ?"
            database.execute(change, [json.dumps(users)])

    def _signed_in(self, name, password):
        http = httpx.Client(base_url=f"{self.url}/api", trust_env=False, timeout=30)
        http.post("/auth/", json={"username": name, "password": password}).raise_for_status()
        return http

    def _add_plugin(self):
        key = RSAKey.generate_key(2048)
        claims = {"groups": "groups", "preferred_username": "login"}
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.as_pem(private=True).decode(),
            "cert": key.as_pem(private=False).decode(),
            "jwks-show": True,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "allowed-scope": ["openid"],
            "subject-type": "public",
            "pkce-allowed": True,
            "pkce-required": True,
            "name-claim": "mandatory",
            "email-claim": "mandatory",
            "claims": [
                {"name": name, "user-property": source, "type": "string", "mandatory": True}
                for name, source in claims.items()
            ],
        }
        plugin = {"module": "oidc", "name": "oidc", "display_name": "OIDC"}
        self._admin.post(
            "/mod/plugin/", json=plugin | {"parameters": parameters}
        ).raise_for_status()
