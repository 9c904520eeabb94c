"""The recipes in docs/commands.md, run as printed but for paths and ports, with the real clients."""

import asyncio
import re
from pathlib import Path

import pytest

from tests.support.intake import SENDMAIL, commits_held, run
from tests.support.ledger import once_each
from tests.support.programs import require, unavailable

PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text()

# Rails copies `config.action_mailer` to ActionMailer::Base.
RAILS = """
require "action_mailer"
config = Struct.new(:action_mailer).new(ActionMailer::Base)
class Shop < ActionMailer::Base
  def welcome(to)
    attachments["terms.pdf"] = "%PDF\\xff".b
    mail(from: "Shop <hi@shop.example>", to: to, bcc: "audit@shop.example", subject: "Grüße") do |format|
      format.text { render plain: "Hello?\\n.dot" }
      format.html { render plain: "<p>Hello" }
    end
  end
end
"""


def recipe(containing):
    [block] = [block for block in re.findall(r"^```\w+\n(.*?)^```", PAGE, re.M | re.S) if containing in block]
    return block.replace("/opt/mailer/bin/mailer-sendmail", str(SENDMAIL))


async def succeed(*command, **options):
    result = await run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
async def ruby():
    program = require("ruby")
    if (await run(program, "-e", 'gem "actionmailer"; gem "activerecord"; gem "pg"')).returncode:
        unavailable("Action Mailer, Active Record or pg is not installed")
    return lambda *parts, **variables: succeed(
        program, input="".join(parts).encode(), LANG="C.UTF-8", **variables
    )


@pytest.fixture
def settings(db, tmp_path):
    (tmp_path / "sendmail.toml").write_text(re.sub('postgresql://[^"]+', db.url, recipe("sendmail_local_to")))
    return {"MAILER_CONFIG": str(tmp_path / "sendmail.toml")}


async def test_rails_times_out_and_tries_again(ruby, smtpd, db, workers, relay):
    server = await smtpd()
    script = """
        message = Shop.welcome("ann@example.com")
        begin
          message.delivery_method.settings[:read_timeout] = 2
          message.deliver_now
        rescue Net::ReadTimeout
          print "timed out"
          message.delivery_method.settings.merge!(read_timeout: 60, user_name: "shop", password: "any")
          message.deliver_now
        end
    """
    async with commits_held(db) as stuck:
        rails = asyncio.create_task(
            ruby(RAILS, recipe("smtp_settings").replace("2525", str(server.port)), script)
        )
        await stuck(2)
    assert await rails == "timed out"
    await workers.drain(relay)
    assert relay.copies == once_each(["ann@example.com", "audit@shop.example"])
    assert relay.kept[0].message["Subject"] == "Grüße"


async def test_rails_in_its_own_transaction(ruby, db, workers, relay):
    script = """
        require "active_record"
        ActiveRecord::Base.establish_connection(ENV["DATABASE_URL"])
        ActiveRecord::Base.transaction { Shop.welcome("o'neil@example.com").deliver_now }
        ActiveRecord::Base.transaction do
          Shop.welcome("bob@example.com").deliver_now
          raise ActiveRecord::Rollback
        end
    """
    await ruby(RAILS, recipe("OutboxDelivery"), script, DATABASE_URL=db.url)
    await workers.drain(relay)
    assert relay.copies == once_each(["o'neil@example.com", "audit@shop.example"])
    message = relay.kept[0].message
    assert "Bcc" not in message
    assert [part.get_content() for part in message.iter_attachments()] == [b"%PDF\xff"]


@pytest.mark.parametrize(
    ("arguments", "author"),
    [
        # The format in the binary of Debian's cron 3.0pl1-162, and MAILFMT in cronie's configure.ac.
        ("-FCronDaemon -i -B8BITMIME -oem  root", "root (Cron Daemon)"),
        ("-FCronDaemon -i -odi -oem -oi -t -f root", '"(Cron Daemon)" <root>'),
    ],
    ids=["debian", "cronie"],
)
async def test_cron(settings, workers, relay, tmp_path, arguments, author):
    link = tmp_path / "sendmail"
    await succeed("sh", "-c", recipe("ln -s").replace("/usr/sbin/sendmail", str(link)))
    text = (
        f"From: {author}\nTo: root\nSubject: Cron <root@web1> backup\nMIME-Version: 1.0\n"
        "Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\nX-Cron-Env: <HOME=/root>\n"
        "X-Cron-Env: <MAILER_DATABASE_URL=postgresql://shop:secret@db/shop>\n\nGröße\n.\nDone\n"
    )
    for _ in range(2):  # The same output on two nights is two mails.
        await succeed(link, *arguments.split(), input=text.encode(), **settings)
    await workers.drain(relay)
    assert relay.copies == {"ops@shop.example": 2}
    sender, message = relay.kept[0].sender, relay.kept[0].message
    assert (sender, message["To"]) == ("server@shop.example", "ops@shop.example")
    assert message["From"] == "Cron Daemon <server@shop.example>"
    assert message.get_all("X-Cron-Env") == ["<HOME=/root>"]
    assert message.get_content() == "Größe\r\n.\r\nDone\r\n"


async def test_php(settings, link, workers, relay, tmp_path):
    (tmp_path / "php.ini").write_text(recipe("sendmail_path"))
    php = [require("php"), "-c", tmp_path / "php.ini", "-r"]
    bare = 'var_export(mail("cy@example.com", "Bare", "Hello"));'
    full = """var_export(mail("Ann <ann@example.com>, bob@example.com", "Full", "One\\n.\\nTwo",
        ["From" => "Shop <hi@shop.example>", "Bcc" => "audit@shop.example"], "-fbounces@shop.example"));"""
    assert await succeed(*php, bare + full, **settings) == "truetrue"
    await workers.drain(relay)
    assert relay.copies == once_each(
        ["ann@example.com", "bob@example.com", "cy@example.com", "audit@shop.example"]
    )
    kept = {each.message["Subject"]: each for each in relay.kept}
    assert (kept["Bare"].sender, kept["Full"].sender) == ("server@shop.example", "bounces@shop.example")
    assert kept["Full"].message.get_content() == "One\r\n.\r\nTwo\r\n"

    await link.stop()
    assert (await succeed(*php, bare, **settings, MAILER_DATABASE_URL=link.url)).endswith("false")


async def test_git_send_email(settings, workers, relay, tmp_path):
    if not (Path((await succeed(require("git"), "--exec-path")).strip()) / "git-send-email").exists():
        unavailable("git-email is not installed")
    script = f"""
        {recipe("sendemail.sendmailCmd")}
        git config --global user.name Jörg; git config --global user.email j@shop.example
        git init -q repository; cd repository
        for name in one two; do echo . >$name; git add $name; git commit -qm "Add $name"; done
        git send-email --confirm=never --suppress-cc=self --envelope-sender=auto --to=list@example.com \\
            --cc='Ann <ann@example.com>' --bcc=hidden@example.com -2
    """
    await succeed("sh", "-ec", script, cwd=tmp_path, HOME=str(tmp_path), **settings)
    await workers.drain(relay)
    assert relay.copies == {"list@example.com": 2, "ann@example.com": 2, "hidden@example.com": 2}
    first, second = sorted((each.message for each in relay.kept), key=lambda message: message["Subject"])
    assert (first["From"], second["In-Reply-To"]) == ("Jörg <j@shop.example>", first["Message-ID"])
