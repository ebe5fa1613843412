// An ordinary Testcontainers program that knows nothing of dockgate. It removes little: that is left to the reaper.
//
//   node testcontainers.js IMAGE NAME
//
// IMAGE is a busybox in a registry. Every object has the label program=NAME, or NAME as its name.
const assert = require("node:assert/strict");
const { text } = require("node:stream/consumers");
const { GenericContainer, Network, Wait } = require("testcontainers");

const [image, name] = process.argv.slice(2);

async function main() {
  const network = await new Network({ nextUuid: () => name }).start();
  const web = await new GenericContainer(image)
    .withLabels({ program: name })
    .withCommand(["sh", "-c", "echo serving $COLOR; exec httpd -f -p 8080 -h /srv"])
    .withEnvironment({ COLOR: "blue", SIZE: "large" })
    .withCopyContentToContainer([{ content: "hello", target: "/srv/index.html" }])
    .withExposedPorts(8080)
    .withTmpFs({ "/scratch": "rw" })
    .withNetwork(network)
    .withNetworkAliases("web")
    .withHealthCheck({ test: ["CMD-SHELL", "wget -qO- localhost:8080"], interval: 500, retries: 100 })
    .withWaitStrategy(
      Wait.forAll([Wait.forListeningPorts(), Wait.forLogMessage("serving blue"), Wait.forHealthCheck(), Wait.forHttp("/", 8080)]),
    )
    .start();
  const page = async () => (await fetch(`http://${web.getHost()}:${web.getMappedPort(8080)}/`)).text();
  assert.equal(await page(), "hello");
  assert.match(await text(await web.copyArchiveFromContainer("/srv/index.html")), /hello/);
  await web.restart({ timeout: 0 });
  assert.equal(await page(), "hello");

  const built = await GenericContainer.fromDockerfile(`${__dirname}/context`).withBuildArgs({ IMAGE: image, WORD: name }).withCache(false).build(name);
  const client = await built.withLabels({ program: name }).withCommand(["sleep", "600"]).withNetwork(network).start();
  const result = await client.exec(["sh", "-c", "cat /greeting; wget -qO- web:8080; exit 3"]);
  assert.deepEqual([result.stdout, result.exitCode], [`hello\n${name}\nhello`, 3]);
  await client.stop({ timeout: 0 });
  console.log("done");
}

main();
