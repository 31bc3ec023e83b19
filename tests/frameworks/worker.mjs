// An agent as @cloudflare/codemode's users write it, which a test drives by JSON requests.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { CodemodeConnector, createCodemodeRuntime, DynamicWorkerExecutor } from "@cloudflare/codemode";
import { createCodeTool } from "@cloudflare/codemode/ai";
import * as ai7 from "ai";
import * as ai6 from "ai-6";
import { DurableObject } from "cloudflare:workers";
import { createOpenAICompatible as createFor6 } from "openai-compatible-2";
import { z } from "zod";
import { connect, examplesTrailer, renderExamples } from "../../deploy/artifacts.mjs";

export { CodemodeRuntime } from "@cloudflare/codemode";

function price({ item }) {
  return { lamp: 30, bulb: 12 }[item] ?? Promise.reject(new Error(`no ${item} here`));
}

class Shop extends CodemodeConnector {
  name() {
    return "shop";
  }

  tools() {
    const inputSchema = { type: "object", properties: { item: { type: "string" } } };
    return {
      price: { inputSchema, execute: price },
      buy: { inputSchema, requiresApproval: true, execute: () => "bought", revert: () => {} },
    };
  }
}

export class Agent extends DurableObject {
  async handle({ action, given, server, repo, options, modelUrl, version, streams, plain, session, forgets }) {
    const executor = new DynamicWorkerExecutor({ loader: this.env.LOADER });
    const runtime = createCodemodeRuntime({ ctx: this.ctx, executor, connectors: [new Shop(this.ctx, this.env)] });
    const memory = connect(server).remember(repo, { runtime: plain ? undefined : runtime, ctx: this.ctx, ...options });
    if (action === "flush") return memory.flush(given);
    if (action === "judge") return this.memory.judge(given);
    if (action === "render") return [renderExamples(...given), examplesTrailer(...given)];
    if (action !== "ask") return runtime[action](given);

    this.memory = memory;
    const [ai, create] = version === 6 ? [ai6, createFor6] : [ai7, createOpenAICompatible];
    const direct = ai.tool({ inputSchema: z.object({ item: z.string() }), execute: price });
    let steps = 0;
    const settings = {
      model: create({ name: "scripted", baseURL: modelUrl })("scripted"),
      [version === 6 ? "system" : "instructions"]: "You run a shop.",
      messages: [{ role: "user", content: [{ type: "text", text: given }] }],
      tools: { codemode: plain ? createCodeTool({ tools: { price: direct }, executor }) : runtime.tool(), price: direct },
      stopWhen: ai.stepCountIs(9),
      maxRetries: 0,
      [version === 6 ? "onStepFinish" : "onStepEnd"]: () => void steps++,
    };
    const generate = streams ? ai.streamText : ai.generateText;
    const result = await (forgets ? generate(settings) : memory.run(generate, settings, { session }));
    if (streams) await result.consumeStream();
    const { inputTokens, outputTokens } = await result.totalUsage;
    return { text: await result.text, tokens: [inputTokens, outputTokens], steps };
  }
}

export default {
  async fetch(request, env) {
    const asked = await request.json();
    const handling = env.AGENT.getByName(`${asked.server.namespace}/${asked.repo}`).handle(asked);
    return Response.json(await handling.then((value) => ({ value }), (error) => ({ thrown: error.message })));
  },
};
